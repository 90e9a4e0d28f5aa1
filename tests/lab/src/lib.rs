//! Real servers and real Terraform for the tests, the demo and the benchmarks.
