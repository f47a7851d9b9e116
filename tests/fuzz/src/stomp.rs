//! STOMP frames. The first byte is the size of the pieces in which the rest arrives.
//!
//! A stream gives the same frames and the same error however it is cut, no frame is beyond the
//! limits, and a frame that is written again reads back the same.

use postroad_formats::stomp::{Frame, FrameError, FrameWriter, HEADERS_MAX, Parser, heart_beats};

const BODY_BYTES_MAX: usize = 200;

fn read(stream: &[u8], piece_bytes: usize) -> (Vec<Frame<'_>>, Option<FrameError>) {
    let mut parser = Parser::default();
    let mut frames = Vec::new();
    let mut start = 0;
    for end in (0..stream.len()).step_by(piece_bytes).map(|at| stream.len().min(at + piece_bytes)) {
        loop {
            start += heart_beats(&stream[start..end]);
            match parser.next(&stream[start..end], BODY_BYTES_MAX) {
                Ok(None) => break,
                Ok(Some((frame, length))) => {
                    assert!(stream[start..start + length].ends_with(&[frame.body, b"\0"].concat()));
                    frames.push(frame);
                    start += length;
                }
                Err(error) => {
                    parser.head(&stream[start..end]);
                    return (frames, Some(error));
                }
            }
        }
    }
    (frames, None)
}

fn write(frame: &Frame) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut writer = FrameWriter::new(&mut bytes, "MESSAGE");
    for (name, value) in frame.headers.iter().filter(|(name, _)| name != "content-length") {
        writer.header(name, value);
    }
    writer.end_with(frame.body);
    bytes
}

/// Panics if a promise is broken.
pub fn check(input: &[u8]) {
    let Some((piece_bytes, stream)) = input.split_first() else { return };
    let whole = read(stream, input.len());
    assert_eq!(read(stream, usize::from(*piece_bytes) + 1), whole);
    for frame in whole.0 {
        assert!(frame.body.len() <= BODY_BYTES_MAX && frame.headers.len() <= HEADERS_MAX);
        // The frame's `content-length` may be one header too many.
        if frame.headers.len() < HEADERS_MAX {
            let bytes = write(&frame);
            let length = frame.body.len().to_string();
            let mut headers = frame.headers;
            headers.retain(|(name, _)| name != "content-length");
            headers.push(("content-length".into(), length.into()));
            let expected = Frame { command: "MESSAGE", headers, body: frame.body };
            assert_eq!(read(&bytes, bytes.len()), (vec![expected], None));
        }
    }
}

/// A client's frames, with both endings of lines and heart-beats between.
pub fn seeds() -> Vec<Vec<u8>> {
    let mut escaped = vec![0];
    FrameWriter::new(&mut escaped, "SEND").header("a:\\", " \r\n: é").end_with(b"one\0two\n\n");
    let crowded = format!("\x40SEND\n{}\n\0", "a:\n".repeat(HEADERS_MAX));
    vec![
        escaped,
        crowded.into(),
        b"\x02CONNECT\r\naccept-version:1.2\r\nlogin:a\\b\r\n\r\n\0\n\r\nDISCONNECT\n\n\0".into(),
        b"\x07SEND\ndestination:/queue/q\nx:1\nx:2\n\nbody\0\nACK\nid:1\n\n\0".into(),
    ]
}
