//! Tests of the `tflatch` binary, a module for each topic. They share the lab's servers.
#![cfg(target_os = "linux")]

mod azurerm;
mod contract;
mod github;
mod holder;
mod explain;
mod lab;
mod local;
#[cfg(feature = "pg")]
mod pg;
mod s3;
mod support;
mod targets;
