//! The `postroad` command and the Rust client, against real nodes on loopback.

mod bad_input;
mod forwarding;
mod manager;
mod one_node;
mod store_tools;
mod support;
mod transactions;

#[test]
fn the_demo_delivers_a_file_through_a_cut_link_and_two_kills() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, support::numbered_lines(0..3000).replace('\n', "\r\n")).unwrap();
    let output = support::postroad(&["demo"]).arg(file.path()).output().unwrap();
    let story = support::text(&output.stdout);
    assert!(output.status.success(), "{story}{}", support::text(&output.stderr));
    for event in
        ["link is cut", "Killed the sender", "Killed the receiver", "all 3000 messages arrived"]
    {
        assert!(story.contains(event), "{story}");
    }
}
