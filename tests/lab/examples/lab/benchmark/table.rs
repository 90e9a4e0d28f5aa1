//! The lines that the benchmark prints.

use super::stopwatch::Timing;

pub fn heading(text: &str) {
    println!("\n{text}");
}

pub fn timing(name: &str, timing: &Timing) {
    let [fastest, median, slowest] = [timing.fastest, timing.median, timing.slowest].map(|seconds| seconds * 1e3);
    let spread = format!("({fastest:.1} to {slowest:.1})");
    println!("  {name:<34} {median:>8.1} ms  {spread:<20} {:>6.1} MB", timing.megabytes);
}

pub fn at_most(name: &str, value: f64, limit: f64) {
    goal(name, value, &format!("at most {limit}"), value <= limit);
}

pub fn at_least(name: &str, value: f64, limit: f64) {
    goal(name, value, &format!("at least {limit}"), value >= limit);
}

/// For an input ten times as large.
pub fn growth(small: &Timing, large: &Timing) {
    at_most("time at ten times the size", large.median / small.median, 10.0);
    at_most("memory at ten times the size", large.megabytes / small.megabytes, 10.0);
}

fn goal(name: &str, value: f64, goal: &str, met: bool) {
    let decimals = if value < 100.0 { 2 } else { 0 };
    println!("  {name:<34} {value:>8.decimals$}     {goal}: {}", if met { "met" } else { "MISSED" });
}
