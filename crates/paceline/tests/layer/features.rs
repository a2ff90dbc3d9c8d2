//! What a user of the library has to compile.

use std::process::Command;

fn compiled(features: &str) -> String {
    let output = Command::new(env!("CARGO"))
        .args(["tree", "--locked", "--package=paceline", "--edges=normal,build", "--prefix=none"])
        .args(["--format={lib} {f}", "--features", features])
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn no_server_sqlite_or_redis_is_compiled_unasked() {
    let heavy = ["server", "hyper", "rustls", "rusqlite", "redis", "reqwest"];
    for (features, expected) in [
        ("", &[][..]),
        ("reqwest", &["hyper", "reqwest"]),
        ("transport", &["hyper", "rustls"]),
        ("sqlite", &["rusqlite"]),
        ("redis", &["rustls", "redis"]),
    ] {
        let tree = compiled(features);
        let words: Vec<_> = tree.split([' ', ',', '\n']).collect();
        let found: Vec<_> = heavy.into_iter().filter(|name| words.contains(name)).collect();
        assert_eq!(found, expected, "with features `{features}`");
    }
}
