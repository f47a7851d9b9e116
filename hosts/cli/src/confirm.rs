//! Asking a person before a queue's messages are thrown away.

use std::io::{self, IsTerminal};

use anyhow::{Result, ensure};

/// Whether a person is typing the command and reading all that it prints.
pub fn is_interactive() -> bool {
    io::stdin().is_terminal() && io::stdout().is_terminal() && io::stderr().is_terminal()
}

/// Asks a question, and fails unless the answer is yes.
pub fn ask(question: &str) -> Result<()> {
    eprint!("{question} [y/N] ");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    let is_yes = matches!(answer.trim().to_lowercase().as_str(), "y" | "yes");
    ensure!(is_yes, "nothing was removed");
    Ok(())
}
