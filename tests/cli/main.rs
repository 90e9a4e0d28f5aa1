//! Tests of the `tflatch` binary, a module for each topic. They share the lab's servers.
#![cfg(target_os = "linux")]

mod azurerm;
mod campaign;
mod contract;
mod docs;
mod explain;
mod faults;
mod github;
mod holder;
mod lab;
#[cfg(feature = "local")]
mod local;
mod output;
#[cfg(feature = "pg")]
mod pg;
#[cfg(feature = "s3")]
mod s3;
mod secrets;
mod support;
mod targets;
