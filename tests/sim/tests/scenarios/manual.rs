//! The manual's page of failures names its evidence.

use std::path::Path;

#[test]
fn each_test_that_the_page_of_failures_names_exists() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let read = |path: &str| std::fs::read_to_string(root.join(path)).expect(path);
    let page = read("docs/failures.md");
    let named: Vec<_> = page.split('`').filter_map(|code| code.rsplit_once("::")).collect();
    assert!(named.len() > 50);
    for (module, test) in named.into_iter().filter(|(_, test)| !test.is_empty()) {
        let path = module.replace("::", "/");
        let source = read(&match path.split_once('/') {
            Some(("system", _)) => format!("tests/{path}.rs"),
            Some(("device", _)) => format!("tests/sim/tests/{path}.rs"),
            Some(("std", rest)) => format!("adapters/std/src/{rest}.rs"),
            _ => format!("tests/sim/tests/scenarios/{path}.rs"),
        });
        let source = source.replace("\n    ", "\n");
        let is_test = |start| source.contains(&format!("test]\n{start} {test}()"));
        let is_run_by_macro = source.contains(&format!("fn {test}("))
            && source
                .split("against_both_versions!(")
                .skip(1)
                .any(|list| list.split_once(");").is_some_and(|(list, _)| list.contains(test)));
        assert!(is_test("fn") || is_test("async fn") || is_run_by_macro, "{module}::{test}");
    }
}
