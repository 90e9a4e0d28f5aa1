//! The backends in this build. Nothing else chooses one.

use tflatch_core::{Driver, Error, ErrorKind, Result};

/// What a directory with no `backend` block uses.
pub const IMPLIED: &str = "local";

pub static DRIVERS: &[&dyn Driver] = &[
    #[cfg(feature = "pg")]
    &tflatch_pg::Pg,
    #[cfg(feature = "azurerm")]
    &tflatch_azurerm::AzureRm,
    #[cfg(feature = "s3")]
    &tflatch_s3::S3,
    #[cfg(feature = "local")]
    &tflatch_local::Local,
];

pub fn named(name: &str) -> Result<&'static dyn Driver> {
    // `azure` is the name that `azurerm` had before Terraform 0.11.
    let name = if name == "azure" { "azurerm" } else { name };
    DRIVERS.iter().copied().find(|driver| driver.name() == name).ok_or_else(|| {
        let names: Vec<_> = DRIVERS.iter().map(|driver| driver.name()).collect();
        let step = match name {
            "cloud" | "remote" => "The workspace's page in HCP Terraform shows who holds its lock, and can release it.",
            _ => "`tflatch explain` can still read its lock error and say what to do.",
        };
        Error::new(ErrorKind::Unsupported, format!("the `{name}` backend is not supported"))
            .hint(format!("This build supports {}.", names.join(", ")))
            .hint(step)
    })
}
