//! What a call prints or logs, cut into lines and kept within a limit.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use cloister_state::Session;
use cloister_wire::limits;
use parking_lot::Mutex;
use tokio::io::AsyncWrite;
use tokio::sync::mpsc;
use wasmtime_wasi::cli::{IsTerminal, StdoutStream};
use wasmtime_wasi::p2::{DynOutputStream, OutputStream, Pollable, StreamResult};

use crate::function::Function;

/// What a line costs beyond its text, so that empty lines count too.
const LINE_OVERHEAD: usize = 64;

/// Takes the lines of an app's log.
pub trait LogSink: Send + Sync {
    /// Takes one line. It must not block.
    fn line(&self, function: &str, source: &str, text: &str);
}

/// The log of one call.
#[derive(Clone)]
pub(crate) struct Console(Arc<Mutex<State>>);

struct State {
    function: Arc<Function>,
    spent: usize,
    /// The unfinished lines of stdout and stderr.
    partial: [Vec<u8>; 2],
    session: Option<Arc<Session>>,
    /// Lines that wait at the output gate, each with its source.
    held: Option<mpsc::UnboundedSender<(String, String)>>,
    /// The stream that was flushed last.
    flushed: Option<usize>,
}

const STREAMS: [&str; 2] = ["stdout", "stderr"];

impl Console {
    pub fn new(function: Arc<Function>, session: Option<Arc<Session>>) -> Self {
        let partial = Default::default();
        Self(Arc::new(Mutex::new(State { function, spent: 0, partial, session, held: None, flushed: None })))
    }

    pub fn stdout(&self) -> Printer {
        Printer { console: self.clone(), stream: 0 }
    }

    pub fn stderr(&self) -> Printer {
        Printer { console: self.clone(), stream: 1 }
    }

    /// 0 if `stream` is this log's stdout, and 1 if its stderr. A stream does not tell its type, so this tries it.
    pub fn stream_behind(&self, stream: &mut DynOutputStream) -> Option<usize> {
        self.0.lock().flushed = None;
        stream.flush().ok().and_then(|()| self.0.lock().flushed)
    }

    /// Gives another call of the same instance its own limit.
    pub fn renew(&self) {
        self.0.lock().spent = 0;
    }

    /// Logs a message, which counts against the call's limit.
    pub fn log(&self, source: &str, context: &str, message: &str) {
        let mut state = self.0.lock();
        let separator = if context.is_empty() { "" } else { ": " };
        let text = [context, separator, message].into_iter().flat_map(str::bytes);
        let text: Vec<u8> = text.take(limits::CALL_LOG.saturating_sub(state.spent)).collect();
        text.split(|&byte| byte == b'\n')
            .flat_map(|line| line.chunks(limits::LOG_LINE))
            .for_each(|line| state.emit(source, line));
    }

    /// Ends the unfinished lines, and adds the node's account of a failure, whatever was spent.
    pub fn close(&self, failure: Option<String>) {
        let mut state = self.0.lock();
        (0..STREAMS.len()).for_each(|stream| state.flush(stream));
        for line in failure.iter().flat_map(|failure| failure[..failure.floor_char_boundary(limits::LOG_LINE)].lines())
        {
            state.send("node", line);
        }
    }
}

impl State {
    fn write(&mut self, stream: usize, bytes: &[u8]) {
        for piece in bytes.split_inclusive(|&byte| byte == b'\n').flat_map(|line| line.chunks(limits::LOG_LINE)) {
            if self.spent >= limits::CALL_LOG {
                return;
            }
            if self.partial[stream].len() + piece.len() > limits::LOG_LINE {
                self.flush(stream);
            }
            self.partial[stream].extend_from_slice(piece);
            if piece.ends_with(b"\n") {
                self.flush(stream);
            }
        }
    }

    fn flush(&mut self, stream: usize) {
        let line = std::mem::take(&mut self.partial[stream]);
        if !line.is_empty() {
            self.emit(STREAMS[stream], line.trim_ascii_end());
        }
    }

    fn emit(&mut self, source: &str, line: &[u8]) {
        if self.spent >= limits::CALL_LOG {
            return;
        }
        self.send(source, &String::from_utf8_lossy(line));
        self.spent += line.len() + LINE_OVERHEAD;
        if self.spent >= limits::CALL_LOG {
            self.send(
                "node",
                &format!("this call has logged {}; the rest is dropped", limits::size(limits::CALL_LOG as u64)),
            );
        }
    }

    fn send(&mut self, source: &str, text: &str) {
        if let Some(session) = self.session.as_ref().filter(|session| self.held.is_none() && session.gate().is_some()) {
            let (held, lines) = mpsc::unbounded_channel();
            tokio::spawn(release(self.function.clone(), session.clone(), lines));
            self.held = Some(held);
        }
        match &self.held {
            Some(held) => drop(held.send((source.into(), text.into()))),
            None => self.function.log.line(self.function.name.as_str(), source, text),
        }
    }
}

/// Lets lines into the log as the gate opens for them. The call's limit on its log bounds how many wait.
async fn release(function: Arc<Function>, session: Arc<Session>, mut held: mpsc::UnboundedReceiver<(String, String)>) {
    let (log, name, mut lines) = (&function.log, function.name.as_str(), Vec::new());
    while held.recv_many(&mut lines, usize::MAX).await > 0 {
        if let Err(cause) = session.settle().await {
            return log.line(name, "node", &format!("the rest of this call's log is withheld: {cause}"));
        }
        lines.drain(..).for_each(|(source, text)| log.line(name, &source, &text));
    }
}

/// A standard stream that goes to the log.
#[derive(Clone)]
pub(crate) struct Printer {
    console: Console,
    stream: usize,
}

impl IsTerminal for Printer {
    fn is_terminal(&self) -> bool {
        false
    }
}

impl StdoutStream for Printer {
    fn async_stream(&self) -> Box<dyn AsyncWrite + Send + Sync> {
        Box::new(self.clone())
    }

    fn p2_stream(&self) -> Box<dyn OutputStream> {
        Box::new(self.clone())
    }
}

impl OutputStream for Printer {
    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        self.console.0.lock().write(self.stream, &bytes);
        Ok(())
    }

    fn flush(&mut self) -> StreamResult<()> {
        self.console.0.lock().flushed = Some(self.stream);
        Ok(())
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        Ok(limits::CALL_LOG)
    }
}

#[async_trait::async_trait]
impl Pollable for Printer {
    async fn ready(&mut self) {}
}

impl AsyncWrite for Printer {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.console.0.lock().write(self.stream, bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
