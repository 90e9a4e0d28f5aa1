mod holder;
mod text;
mod words;

fn main() {}
