//! Bytes a sample for a folder of real files: from the codec alone, and on a real link.

use std::fs::File;
use std::io::copy;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result, ensure};
use postroad_client::Sample;
use postroad_formats::{Options, Plan};
use postroad_sql::Owned;
use postroad_std::BatchMemory;

use super::{forward, gzipped};
use crate::{node, verdict};

const BATCH_SAMPLES: usize = 1000;
const CODEC_BYTES_MAX: f64 = 1.1;
const WIRE_RATIO_MAX: f64 = 1.0 / 3.0;

pub fn read(path: &Path) -> Result<Vec<Owned>> {
    let mut file = File::open(path)?;
    let mut options = Options::default();
    options.keep_last = true;
    let mut reader = Plan::survey(&mut file, &options)?.reader(file);
    let mut samples = Vec::new();
    while let Some(sample) = reader.next_sample()? {
        samples.push(Owned::new(&sample, samples.last()));
    }
    Ok(samples)
}

/// The bytes of all the batches without their names, and with. Each is checked by unpacking it.
fn packed(samples: &[Sample]) -> Result<[usize; 2]> {
    let mut memory = BatchMemory::default();
    let mut message = vec![0; 1 << 20];
    let mut total = [0; 2];
    let mut batch = memory.lend();
    for samples in samples.chunks(BATCH_SAMPLES) {
        batch.clear();
        samples.iter().try_for_each(|sample| batch.push(sample))?;
        let packed = batch.pack(&mut message)?;
        total = [total[0] + packed.bytes - packed.name_bytes, total[1] + packed.bytes];
        batch.unpack(&message[..packed.bytes])?;
        let mut both = [samples.to_vec(), batch.samples().collect()];
        both.iter_mut().for_each(|samples| samples.sort_by_key(|sample| sample.point));
        ensure!(both[0] == both[1], "a batch came back changed");
    }
    Ok(total)
}

/// Carries one connection to `to`. Returns its own address, and what will have counted the bytes.
fn meter(to: &str) -> Result<(String, JoinHandle<Result<u64>>)> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let to = to.to_owned();
    let address = listener.local_addr()?.to_string();
    let relay = |mut from: &TcpStream, mut to: &TcpStream| {
        let bytes = copy(&mut from, &mut to);
        let _ = to.shutdown(Shutdown::Write);
        bytes
    };
    let counting = thread::spawn(move || {
        let near = listener.accept()?.0;
        let far = TcpStream::connect(to)?;
        thread::scope(|scope| {
            let back = scope.spawn(|| relay(&far, &near));
            Ok(relay(&near, &far)? + back.join().ok().context("the meter failed")??)
        })
    });
    Ok((address, counting))
}

async fn on_the_wire(binary: &Path, file: &Path) -> Result<u64> {
    let folder = node::scratch()?;
    let (_hub, address) = node::serve(binary, folder.path(), &["--name", "HQ.HUB"])?;
    let (via, counting) = meter(&address)?;
    forward(binary, file, &address, &via).await?;
    counting.join().ok().context("the meter failed")?
}

pub fn files_in(folder: Option<&Path>) -> Result<Vec<PathBuf>> {
    let folder = folder.context("this benchmark needs a folder of CSV or line protocol files")?;
    let mut files =
        folder.read_dir()?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<PathBuf>>>()?;
    files.retain(|path| {
        path.extension()
            .is_some_and(|extension| extension == "csv" || extension == "tsv" || extension == "lp")
    });
    ensure!(!files.is_empty(), "{} has no .csv, .tsv or .lp file", folder.display());
    files.sort();
    Ok(files)
}

pub async fn run(folder: Option<&Path>) -> Result<bool> {
    let files = files_in(folder)?;
    let binary = node::build()?;
    let mut logarithms = [0.0; 5];
    let print = |name: &str, row: [f64; 5]| {
        println!("{name:40}{}", row.map(|bytes| format!("{bytes:>12.3}")).concat());
    };
    println!("Bytes a sample. The codec and the first gzip take {BATCH_SAMPLES} at a time.");
    let heading = ["codec", "with names", "on the wire", "gzip", "gzip whole"];
    println!("{:40}{}", "", heading.map(|name| format!("{name:>12}")).concat());
    for file in &files {
        let owned = read(file).with_context(|| file.display().to_string())?;
        let samples: Vec<_> = owned.iter().map(Owned::sample).collect();
        let [nameless, named] = packed(&samples)?;
        let wire = on_the_wire(&binary, file).await? as usize;
        let batched = samples.chunks(BATCH_SAMPLES).map(gzipped).sum::<Result<usize>>()?;
        let row = [nameless, named, wire, batched, gzipped(&samples)?];
        let row = row.map(|bytes| bytes as f64 / samples.len() as f64);
        print(&file.file_name().unwrap_or_default().to_string_lossy(), row);
        logarithms.iter_mut().zip(row).for_each(|(sum, bytes)| *sum += bytes.ln());
    }
    let means = logarithms.map(|sum| (sum / files.len() as f64).exp());
    print("geometric mean", means);
    let ratio = means[2] / means[3].min(means[4]);
    let met = [means[0] <= CODEC_BYTES_MAX, ratio <= WIRE_RATIO_MAX];
    println!("codec: target {CODEC_BYTES_MAX} {}", verdict(met[0]));
    println!(
        "wire over the smaller gzip: {ratio:.3}, target {WIRE_RATIO_MAX:.3} {}",
        verdict(met[1])
    );
    Ok(met == [true; 2])
}
