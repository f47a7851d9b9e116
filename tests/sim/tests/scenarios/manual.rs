//! The manual's page of failures names its evidence.

use std::path::Path;

#[test]
fn each_test_that_the_page_of_failures_names_exists() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let read = |path: &str| std::fs::read_to_string(root.join(path)).expect(path);
    let page = read("docs/failures.md");
    let named: Vec<_> = page.split('`').filter_map(|it| it.rsplit_once("::")).collect();
    assert!(named.len() > 50);
    for (module, test) in named.into_iter().filter(|(_, test)| !test.is_empty()) {
        let folder = match module.split("::").next() {
            Some("system") => "tests",
            Some("device") => "tests/sim/tests",
            _ => "tests/sim/tests/scenarios",
        };
        let source = read(&format!("{folder}/{}.rs", module.replace("::", "/")));
        let is_test = |start| source.contains(&format!("test]\n{start} {test}()"));
        assert!(is_test("fn") || is_test("async fn"), "{module}::{test}");
    }
}
