use std::fs;
use std::path::Path;

const IMPURE: [&str; 12] = [
    "Instant::now",
    "SystemTime::now",
    ".elapsed()",
    "tokio",
    "thread",
    "Mutex",
    "Atomic",
    "static ",
    "rand::r",
    "metrics::",
    "std::fs",
    "async ",
];

fn impurities(path: &Path) -> Vec<String> {
    if path.file_stem().is_some_and(|name| name == "tests") {
        return Vec::new();
    }
    if path.is_dir() {
        return fs::read_dir(path)
            .unwrap()
            .flat_map(|it| impurities(&it.unwrap().path()))
            .collect();
    }
    let source = fs::read_to_string(path).unwrap().replace("'static", "");
    let code = source.split("#[cfg(test)]\nmod tests {").next().unwrap().lines();
    code.filter(|line| !line.trim_start().starts_with("//"))
        .filter(|line| IMPURE.iter().any(|word| line.contains(word)))
        .map(|line| format!("{}: {line}", path.display()))
        .collect()
}

#[test]
fn the_cores_name_no_clock_thread_file_or_global() {
    let room = |name| impurities(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(name));
    assert_eq!(["replica", "consensus", "state"].map(room).concat(), [""; 0]);
    assert!(!room("member").is_empty());
}
