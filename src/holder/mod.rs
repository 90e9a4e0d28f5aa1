pub mod finding;
pub mod hosts;
