//! The seeds, among which is each input that once failed.

use std::fs;
use std::path::Path;

use paceline_fuzz::{job, paste, reply, request, setting};

#[test]
fn every_seed_passes_its_check() {
    let checks = [request::check, reply::check, paste::check, job::check, setting::check];
    for (target, check) in ["request", "reply", "paste", "job", "setting"].into_iter().zip(checks) {
        for seed in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("seeds").join(target)).unwrap() {
            let path = seed.unwrap().path();
            println!("{}", path.display());
            check(&fs::read(path).unwrap());
        }
    }
}
