//! Tests of the `tflatch` binary, a module for each topic. They share the lab's servers.
#![cfg(target_os = "linux")]

mod azurerm;
mod contract;
mod docs;
mod explain;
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
mod support;
mod targets;
