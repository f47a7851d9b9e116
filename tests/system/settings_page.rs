//! `docs/settings.md` is written from the tables that declare the settings.

use std::fs;

use postroad_desktop::settings::{
    DefaultValue, Effect, SECTIONS, Scope, Section, Setting, TABLES, Table,
};
use postroad_protocol::{QueueInfo, QueueSetting};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/settings.md");
const REGENERATE: &str = "UPDATE_DOCS=1 cargo test -p postroad --test system settings_page";

const NODE_INTRODUCTION: &str = "\
## A node's settings

Give a setting in the file that `postroad serve --config FILE` reads, or as `--set KEY=VALUE`. Some have a flag too.
The command line overrides the file, and keys may be in any letter case. A program that embeds a node calls
`Config::set`.

[`postroad config`](using.md#changing-settings) shows the settings of a running node, and changes them. *Changes* says
whether a new value takes effect at once or at a restart. *Remote* says whether another node may make the change, and
whether that is then [on trial](fleet.md#changing-settings-at-a-site).

The file may also have these tables:

| Table | With `--set` or `config set` | Changes | Remote | What it holds |
|---|---|---|---|---|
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

fn effect_cell(effect: Effect) -> &'static str {
    match effect {
        Effect::AtOnce => "at once",
        Effect::AtRestart => "at a restart",
    }
}

fn scope_cell(scope: Scope) -> &'static str {
    match scope {
        Scope::Remote => "yes",
        Scope::OnTrial => "on trial",
        Scope::Local => "no",
    }
}

fn file_table_row(table: &Table) -> String {
    let Table { key, example, effect, scope, meaning, .. } = table;
    let heading = if table.is_list() { format!("`[[{key}]]`") } else { format!("`[{key}]`") };
    let example = format!("`{example}`");
    table_row(&[&heading, &example, effect_cell(*effect), scope_cell(*scope), meaning])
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
    let effect = effect_cell(setting.effect);
    table_row(&[&names, &default, effect, scope_cell(setting.scope), setting.meaning()])
}

fn node_section(section: &Section) -> String {
    let rows: String = section.settings.iter().map(node_row).collect();
    let heading = "| Key | Default | Changes | Remote | Meaning |\n|---|---|---|---|---|";
    format!("\n### {}\n\n{heading}\n{rows}", section.title)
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
    page.extend(TABLES.iter().map(file_table_row));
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
