//! Both ends of the `control` socket: a request goes in as one byte, and the board's status comes back.

use std::io::{ErrorKind, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use sprat_sim::Accelerator;
use sprat_sim::axi::Memory;

use crate::board::Board;
use crate::directory::{CONTROL, Directory};
use crate::images;

const COMMAND_TIMEOUT: Duration = Duration::from_secs(10);
/// The board may have to compile the image.
const LOAD_TIMEOUT: Duration = Duration::from_secs(600);
/// From this byte up, a request is an image to load.
const FIRST_IMAGE: u8 = 0x80;

#[derive(Clone, Copy, ValueEnum)]
pub enum BoardCommand {
    /// Stop the clock
    Stall,
    /// Stop responding, with every register reading all ones
    Vanish,
    /// Flip bits in bodies and tags, and not in completions
    Corrupt,
    /// Clear stall, vanish and corrupt. A board that had vanished is reset
    Heal,
    /// Change nothing. Every command prints the cycle count, the image and the faults
    Status,
    /// Erase the image, until one is loaded
    Blank,
}

#[derive(Clone, Copy)]
pub enum Request {
    Command(BoardCommand),
    /// An image's number.
    Load(usize),
}

pub struct Control {
    listener: UnixListener,
    /// Clients that have connected and not yet sent a request.
    clients: Vec<UnixStream>,
}

/// Returns once the command has taken effect.
pub fn send_command(path: &Path, command: BoardCommand) -> Result<String> {
    send_request(path, command as u8, COMMAND_TIMEOUT)
}

/// As on a real board, the old image is erased first, so an invalid bitstream leaves the board blank.
pub fn load(path: &Path, bitstream: &Path) -> Result<String> {
    let header = images::read_header(bitstream)?;
    send_command(path, BoardCommand::Blank)?;
    let status = send_request(path, FIRST_IMAGE + images::parse_index(&header)? as u8, LOAD_TIMEOUT)?;
    let is_loaded = serde_json::from_str::<serde_json::Value>(&status)?["image"].is_string();
    ensure!(is_loaded, "the board could not compile the image; its own output says why");
    Ok(status)
}

fn send_request(path: &Path, request: u8, timeout: Duration) -> Result<String> {
    let name = path.display();
    let mut board =
        UnixStream::connect(path.join(CONTROL)).with_context(|| format!("no board is running at {name}"))?;
    board.set_read_timeout(Some(timeout))?;
    let mut status = String::new();
    let response = board.write_all(&[request]).and_then(|()| board.read_to_string(&mut status));
    ensure!(response.is_ok_and(|bytes| bytes > 0), "the board at {name} does not respond");
    Ok(status)
}

impl Control {
    pub fn new(directory: &Directory) -> Result<Self> {
        Ok(Self { listener: directory.listen(CONTROL)?, clients: Vec::new() })
    }

    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.clients.iter().map(AsFd::as_fd).chain([self.listener.as_fd()])
    }

    /// Returns a pending request, and the connection for its response.
    pub fn next(&mut self) -> Option<(Request, UnixStream)> {
        self.clients.extend(accept_all(&self.listener));
        for index in (0..self.clients.len()).rev() {
            let mut byte = [0];
            let read_result = self.clients[index].read_exact(&mut byte);
            if read_result.as_ref().is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
                continue;
            }
            let client = self.clients.remove(index);
            if let (Ok(()), Some(request)) = (read_result, Request::from_byte(byte[0])) {
                return Some((request, client));
            }
        }
        None
    }
}

impl Request {
    fn from_byte(byte: u8) -> Option<Self> {
        match byte.checked_sub(FIRST_IMAGE) {
            Some(image_index) => Some(Self::Load(image_index.into())),
            None => BoardCommand::value_variants().get(usize::from(byte)).copied().map(Self::Command),
        }
    }

    pub fn apply(self, board: &mut Board<impl Memory>) -> Result<()> {
        let image_index = match self {
            Self::Command(command) => return command.apply(board),
            Self::Load(image_index) => image_index,
        };
        let image = images::list_images()?.into_iter().nth(image_index).context("there is no such image");
        match image.and_then(|image| Ok((Accelerator::new(&image.design, 0)?, image.name))) {
            Ok((accelerator, name)) => board.load(name, accelerator)?,
            Err(error) => eprintln!("sprat-sim: cannot load an image: {error:#}"),
        }
        Ok(())
    }
}

impl BoardCommand {
    fn apply(self, board: &mut Board<impl Memory>) -> Result<()> {
        match self {
            Self::Stall => board.faults.stalled = true,
            Self::Vanish => board.faults.vanished = true,
            Self::Corrupt => board.faults.corrupt = true,
            Self::Heal => board.clear_faults()?,
            Self::Status => {}
            Self::Blank => board.faults.blank = true,
        }
        Ok(())
    }
}

/// Accepts the pending connections as non-blocking streams, so that no client can block the board.
pub fn accept_all(listener: &UnixListener) -> impl Iterator<Item = UnixStream> {
    listener.incoming().map_while(Result::ok).filter(|stream| stream.set_nonblocking(true).is_ok())
}
