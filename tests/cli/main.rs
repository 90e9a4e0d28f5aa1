//! Tests of the `tflatch` binary, a module for each topic. They share the lab's servers.
#![cfg(target_os = "linux")]

mod azurerm;
mod contract;
mod explain;
mod github;
mod holder;
mod lab;
mod local;
#[cfg(feature = "pg")]
mod pg;
mod s3;
mod support;
mod targets;
