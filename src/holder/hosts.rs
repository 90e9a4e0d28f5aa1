//! What a host name says about the machine behind it.

/// A name that GitHub Actions and Azure Pipelines give to many hosted machines at once.
pub fn is_hosted_ci(host: &str) -> bool {
    let host = host.to_ascii_lowercase();
    ["runnervm", "pkrvm", "fv-az"].iter().any(|prefix| host.starts_with(prefix))
}

/// A name that a machine has until somebody names it.
pub fn is_generic(host: &str) -> bool {
    const NAMES: &[&str] = &[
        "",
        "(none)",
        "localhost",
        "localhost4",
        "localhost6",
        "ip6-localhost",
        "docker-desktop",
        "buildkitsandbox",
        "ubuntu",
        "debian",
        "fedora",
        "archlinux",
        "raspberrypi",
        "macbook-pro",
        "macbook-air",
        "mac",
    ];
    let host = host.to_ascii_lowercase();
    NAMES.contains(&host.split('.').next().unwrap_or_default())
}
