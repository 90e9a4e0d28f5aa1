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
mod local;
mod output;
mod pg;
mod s3;
mod secrets;
mod support;
mod targets;
