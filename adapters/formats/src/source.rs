//! One pass over a file's samples, whatever its format.

use std::io::Read;

use postroad_core::history::Sample;

use crate::csv::{Column, Findings, Flux, Table};
use crate::error::Result;
use crate::line_protocol::LineProtocol;
use crate::lines::Lines;

pub enum Source<R> {
    Table(Box<Table<R>>),
    Flux(Box<Flux<R>>),
    Protocol(Box<LineProtocol<Lines<R>>>),
}

impl<R: Read> Source<R> {
    /// Moves to the next sample, and returns false at the end.
    #[inline]
    pub fn advance(&mut self) -> Result<bool> {
        let result = match self {
            Self::Table(table) => table.advance(),
            Self::Flux(flux) => flux.advance(),
            Self::Protocol(protocol) => protocol.advance(),
        };
        result.map_err(|error| error.at(self.lines().line()))
    }

    #[inline]
    pub fn sample(&self) -> Sample<'_> {
        match self {
            Self::Table(table) => table.sample(),
            Self::Flux(flux) => flux.sample(),
            Self::Protocol(protocol) => protocol.sample(),
        }
    }

    pub fn lines(&self) -> &Lines<R> {
        match self {
            Self::Table(table) => table.lines(),
            Self::Flux(flux) => flux.lines(),
            Self::Protocol(protocol) => protocol.lines(),
        }
    }

    /// The cells of the sample's row that could be part of its point's name, or are.
    pub fn columns(&self) -> Vec<Column> {
        match self {
            Self::Table(table) => table.columns(),
            Self::Flux(flux) => flux.columns(),
            Self::Protocol(_) => Vec::new(),
        }
    }

    /// After the last sample: what a CSV file's rows have shown.
    pub fn findings(&self) -> Option<Findings<'_>> {
        match self {
            Self::Table(table) => Some(table.findings()),
            Self::Flux(flux) => Some(flux.findings()),
            Self::Protocol(_) => None,
        }
    }

    pub fn notes(&self) -> Vec<String> {
        match self {
            Self::Table(table) => table.notes(),
            Self::Flux(flux) => flux.findings().notes(),
            Self::Protocol(protocol) => protocol.notes(),
        }
    }
}
