//! `docs/settings.md` is written from the tables that declare the settings.

use std::fs;

use postroad_desktop::settings::{DefaultValue, SECTIONS, Section, Setting};
use postroad_protocol::{QueueInfo, QueueSetting};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/settings.md");
const REGENERATE: &str = "UPDATE_DOCS=1 cargo test -p postroad --test system settings_page";

const NODE_INTRODUCTION: &str = "\
## A node's settings

Give a setting in the file that `postroad serve --config FILE` reads, or as `--set KEY=VALUE`. Some have a flag too.
The command line overrides the file, and keys may be in any letter case. A program that embeds a node calls
`Config::set`.

The file may also have these tables:

| Table | What it holds | Described in |
|---|---|---|
| `[peers]` | The address at which to dial each peer, or several to try in turn | [Using Postroad](using.md) |
| `[routes]` | The peer through which to reach other nodes | [Using Postroad](using.md) |
| `[keys]` | Each peer's public key | [Security](security.md) |
| `[allow]` | What each peer may do | [Security](security.md) |
| `[[queues]]` | The `name` of a queue to make at start-up if it is missing, with [its settings](#a-queues-settings) | [Using Postroad](using.md#declaring-queues) |
| `[[forward]]` | A `DESTINATION_SERVICE` for history, with its own `FORWARDING_` settings | [History](history.md) |
| `[[to_nats]]`, `[[from_nats]]` | A bridge | [NATS JetStream](nats.md) |
";

const QUEUE_INTRODUCTION: &str = "\
## A queue's settings

Give a setting as a flag of `postroad queue create` or `postroad queue set`, or as a key of the JSON that
[HTTP](http.md) takes for a queue. In JSON a duration is milliseconds, a size is bytes, and `none` is null.
A `[[queues]]` of the configuration file takes the same keys, with values as the flags or JSON have them.

| Flag | Key | Default | Meaning |
|---|---|---|---|
";

fn table_row(cells: &[&str]) -> String {
    let cells: Vec<_> = cells.iter().map(|cell| cell.replace('|', "\\|")).collect();
    format!("| {} |\n", cells.join(" | "))
}

fn node_row(setting: &Setting) -> String {
    let mut names = format!("`{}`", setting.key);
    if let Some(placeholder) = setting.flag {
        let flag = format!("--{} {placeholder}", setting.key.to_lowercase());
        names += &format!(", or `{}`", flag.trim_end());
    }
    let default = match setting.default {
        DefaultValue::Is(value) => format!("`{value}`"),
        DefaultValue::Described(words) => words.to_owned(),
    };
    table_row(&[&names, &default, setting.meaning()])
}

fn node_section(section: &Section) -> String {
    let rows: String = section.settings.iter().map(node_row).collect();
    format!("\n### {}\n\n| Key | Default | Meaning |\n|---|---|---|\n{rows}", section.title)
}

fn queue_row(setting: &QueueSetting, key_prefix: &str) -> String {
    let flag = format!("`--{} {}`", setting.flag, setting.syntax.placeholder());
    let key = format!("`{key_prefix}{}`", setting.key);
    let default = match setting.show(&QueueInfo::default()).as_str() {
        "" => "empty".to_owned(),
        value => format!("`{value}`"),
    };
    table_row(&[&flag, &key, &default, setting.meaning()])
}

fn page() -> String {
    let mut page = format!("# Settings\n\n<!-- Generated. Do not edit; run: {REGENERATE} -->\n\n");
    page += NODE_INTRODUCTION;
    page.extend(SECTIONS.iter().map(node_section));
    page += "\n";
    page += QUEUE_INTRODUCTION;
    page.extend(QueueSetting::ALL.iter().map(|setting| queue_row(setting, "")));
    page.extend(QueueSetting::QUOTA.iter().map(|setting| queue_row(setting, "quota.")));
    page
}

#[test]
fn the_page_of_settings_is_up_to_date() {
    if std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(PAGE, page()).unwrap();
    }
    let written = fs::read_to_string(PAGE).unwrap_or_default();
    assert!(written == page(), "docs/settings.md is stale; regenerate it with: {REGENERATE}");
}
