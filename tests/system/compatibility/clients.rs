//! What a client and its node said, played to a new node and to a new client.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::Path;
use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use postroad_client::wire::{self, Request, Response};
use postroad_client::{
    Client, ClientOptions, Error, ErrorKind, HistoryQuery, ObjectQuery, QueueSettings,
    ReceiveOptions, SendOptions,
};
use postroad_core::Receipt;
use serde_json::Value;

use super::{Conversation, check_new_and_kept, samples};
use crate::support::{Node, PATIENCE, block_on};

const FILE: &str = "client";

/// Its calls are those of the recording, so it must not change.
async fn script(address: &str, token: Option<String>) -> Result<(), Error> {
    let mut options = ClientOptions::default();
    (options.retry_for, options.answer_timeout) = (Duration::ZERO, PATIENCE);
    options.token = token.map(Into::into);
    let mut client = Client::connect_with(address, options).await?;
    let (mut settings, mut options) = (QueueSettings::default(), SendOptions::default());
    (settings.label, settings.journal) = (Some("Süd".into()), Some(true));
    client.create_queue("orders", &settings).await?;
    (options.label, options.headers) = ("first".into(), vec![("till".into(), "7".into())]);
    options.time_to_live = Some(Duration::from_secs(3600));
    client.send_with("orders", b"two pallets", &options).await?;
    assert_eq!(client.send("missing", b"").await.unwrap_err().kind(), ErrorKind::NotFound);
    for is_repeat in [false, true] {
        let sent = client.send_once("orders", "key", b"once", &SendOptions::default()).await?;
        assert_eq!(sent.is_repeat, is_repeat);
    }

    let one = ReceiveOptions::default();
    let taken = client.receive("orders", &one).await?;
    client.release(&taken).await?;
    let taken = client.receive("orders", &one).await?;
    let (message, attributes) = (&taken[0], taken[0].attributes());
    assert_eq!((message.body(), message.deliveries()), (&b"two pallets"[..], 2));
    assert_eq!((message.sender(), attributes.label), ("HQ.HUB", "first"));
    assert!(attributes.headers.iter().eq([("till", "7")]));
    client.acknowledge(&taken).await?;

    let mut transaction = client.transaction().await?;
    assert_eq!(transaction.receive("orders", &one).await?[0].body(), b"once");
    transaction.send("orders", b"invoice").await?;
    transaction.commit().await?;

    client.record(&samples()).await?;
    let page = client.export_history(&HistoryQuery::default()).next_page().await?.unwrap();
    assert!(page.samples().map(|it| it.sample).eq(samples()));
    assert_eq!(client.history_points().await?.len(), 6);
    client.create_user("ada", &Default::default()).await?;
    let mut users = ObjectQuery::default();
    users.kind = Some("user".into());
    assert_eq!(client.find_objects(&users).await?.objects[0].name, "ada");
    let (queue, status) = (client.queue("orders").await?, client.status().await?);
    assert_eq!((queue.label.as_str(), queue.messages, status.name.as_str()), ("Süd", 1, "HQ.HUB"));
    Ok(())
}

/// Runs the script against a server of the test's own.
fn run_script(token: Option<String>, serve: impl FnOnce(TcpStream) + Send) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    thread::scope(|scope| {
        scope.spawn(move || serve(listener.accept().unwrap().0));
        block_on(script(&address, token)).unwrap();
    });
}

/// The script makes a user, which needs the owner.
fn owner_token(node: &Node) -> String {
    std::fs::read_to_string(node.folder().join("owner.token")).unwrap()
}

/// A recorded hello, with this node's token in place of whatever it had.
fn hello_as_owner(recorded: &[u8], node: &Node) -> Vec<u8> {
    let payload = &recorded[wire::MAGIC.len() + 4..];
    let Some((Request::Hello { version, client, .. }, [])) = wire::decode(payload) else {
        panic!("a conversation starts with a hello");
    };
    let payload = wire::encode(&Request::Hello { version, client, token: &owner_token(node) });
    [&wire::MAGIC[..], &(payload.len() as u32).to_le_bytes(), &payload].concat()
}

fn record(fixture: &Path) {
    let (node, conversation) = (Node::start("HQ.HUB", &[]), Mutex::new(Conversation::default()));
    let pass = |side, mut from: &TcpStream, mut to: &TcpStream| {
        let mut buffer = [0; 4096];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            match &mut conversation.lock().unwrap().0 {
                turns if turns.last().is_none_or(|it| it.0 != side) => {
                    turns.push((side, buffer[..length].to_vec()))
                }
                turns => turns.last_mut().unwrap().1.extend(&buffer[..length]),
            }
            to.write_all(&buffer[..length]).unwrap();
        }
        let _ = to.shutdown(Shutdown::Both);
    };
    let server = TcpStream::connect(&node.address).unwrap();
    run_script(Some(owner_token(&node)), |client| {
        thread::scope(|scope| {
            scope.spawn(|| pass(1, &server, &client));
            pass(0, &client, &server);
        })
    });
    conversation.into_inner().unwrap().save(&fixture.join(FILE));
}

/// Reads a frame for each that is `recorded`, and returns the pairs. Each must be of the same kind.
fn read_like(stream: &mut TcpStream, mut recorded: &[u8]) -> Vec<[Vec<u8>; 2]> {
    fn frame(from: &mut impl Read) -> Vec<u8> {
        let mut length = [0; 4];
        from.read_exact(&mut length).unwrap();
        let mut payload = vec![0; u32::from_le_bytes(length) as usize];
        from.read_exact(&mut payload).map(|()| payload).unwrap()
    }
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    if let Some(rest) = recorded.strip_prefix(b"POSTROAD") {
        stream.read_exact(&mut [0; 8]).unwrap();
        recorded = rest;
    }
    let mut pairs = Vec::new();
    while !recorded.is_empty() {
        let [old, new] = pairs.push_mut([frame(&mut recorded), frame(stream)]);
        assert_eq!(old[0], new[0], "{}", String::from_utf8_lossy(new));
    }
    pairs
}

/// Whether JSON still has each field that it had.
fn has_fields_of(new: &Value, old: &Value) -> bool {
    match old {
        Value::Object(fields) => {
            fields.iter().all(|(key, old)| new.get(key).is_some_and(|it| has_fields_of(it, old)))
        }
        Value::Array(items) => {
            items.iter().enumerate().all(|(at, old)| has_fields_of(&new[at], old))
        }
        _ => old.is_null() || std::mem::discriminant(new) == std::mem::discriminant(old),
    }
}

fn play_to_a_node(turns: &[(usize, Vec<u8>)]) {
    let node = Node::start("HQ.HUB", &[]);
    let mut stream = TcpStream::connect(&node.address).unwrap();
    // A receipt is the node's own business, so the last that it gave stands in for the recorded one.
    let mut receipts: Option<[Vec<u8>; 2]> = None;
    for (side, bytes) in turns {
        if *side == 0 {
            let is_hello = bytes.starts_with(wire::MAGIC);
            let mut bytes = if is_hello { hello_as_owner(bytes, &node) } else { bytes.clone() };
            if let Some([old, new]) = &receipts
                && let Some(at) = bytes.windows(old.len()).position(|it| it == old)
            {
                bytes[at..][..new.len()].copy_from_slice(new);
            }
            stream.write_all(&bytes).unwrap();
            continue;
        }
        for [old, new] in read_like(&mut stream, bytes) {
            let [(answer, old), (_, new)] = [&old, &new].map(|it| wire::decode(it).unwrap());
            if let Response::Message { attribute_bytes, .. } = answer {
                let (start, end) =
                    (attribute_bytes as usize, attribute_bytes as usize + Receipt::BYTES);
                assert_eq!([&new[..start], &new[end..]], [&old[..start], &old[end..]]);
                receipts = Some([old, new].map(|tail| tail[start..end].to_vec()));
            } else if let Ok(old) = serde_json::from_slice(old) {
                let new = serde_json::from_slice(new).unwrap();
                assert!(has_fields_of(&new, &old), "{new} lacks some of {old}");
            }
        }
    }
    assert_eq!(node.run(&["receive", "orders;journal", "--all"]), "two pallets\nonce\n");
    assert_eq!(node.run(&["receive", "orders", "--all"]), "invoice\n");
    assert_eq!(node.export(&[]).lines().count(), 1 + samples().len());
}

#[test]
fn a_client_and_a_node_each_understand_what_the_other_said() {
    check_new_and_kept("clients", record, |fixture| {
        let Conversation(turns) = Conversation::load(&fixture.join(FILE));
        play_to_a_node(&turns);
        run_script(None, |mut client| {
            for (side, bytes) in &turns {
                match side {
                    0 => drop(read_like(&mut client, bytes)),
                    _ => client.write_all(bytes).unwrap(),
                }
            }
        });
    });
}
