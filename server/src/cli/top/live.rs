//! `top` on a terminal.

use std::io::{self, IsTerminal, Read, Write};
use std::process::ExitCode;
use std::time::Duration;

use futures_util::FutureExt;
use rustix::termios::{self, LocalModes, OptionalActions, SpecialCodeIndex, Termios};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

use super::sample::{Measure, Sample};
use crate::cli::survey::Operator;
use crate::logging::escape_controls;
use crate::net::BoxError;
use crate::process::StopSignals;

const INTERVAL: Duration = Duration::from_secs(2);

/// The other screen, no cursor and no wrapping; and back.
const ENTER: &str = "\x1b[?1049h\x1b[?25l\x1b[?7l";
const LEAVE: &str = "\x1b[?7h\x1b[?25h\x1b[?1049l";

const CONTROL_C: u8 = 3;
const CONTROL_D: u8 = 4;

const HELP: &str = "r requests   b bytes   t time   q quit";

pub(super) async fn show(
    operator: &Operator,
    mut sample: Sample,
    mut measure: Measure,
    count: usize,
) -> Result<ExitCode, BoxError> {
    let (mut signals, mut resizes) = (StopSignals::new()?, signal(SignalKind::window_change())?);
    let (screen, mut keys) = Screen::enter()?;
    let ask = || {
        async {
            tokio::time::sleep(INTERVAL).await;
            Sample::of(&operator.survey().await?, count).await
        }
        .boxed_local()
    };
    let (mut next, mut footer) = (ask(), HELP.to_owned());
    loop {
        sample.rank_by(measure);
        screen.draw(|rows, width| sample.to_text(measure, rows, width), count, &footer)?;
        tokio::select! {
            answer = &mut next => {
                footer = match answer {
                    Ok(newer) => {
                        sample = newer;
                        HELP.into()
                    }
                    Err(cause) => format!("OUT OF DATE, trying again: {}", escape_controls(&cause)),
                };
                next = ask();
            }
            Some(key) = keys.recv() => match key {
                b'r' => measure = Measure::Requests,
                b'b' => measure = Measure::Bytes,
                b't' => measure = Measure::Time,
                b'q' | CONTROL_C | CONTROL_D => return Ok(ExitCode::SUCCESS),
                _ => {}
            },
            _ = resizes.recv() => {}
            _ = signals.next() => return Ok(ExitCode::SUCCESS),
        }
    }
}

/// Gives the terminal back as it was, when dropped.
struct Screen {
    keyboard_before: Option<Termios>,
}

impl Screen {
    fn enter() -> io::Result<(Self, mpsc::Receiver<u8>)> {
        let (press, keys) = mpsc::channel(16);
        let before =
            io::stdin().is_terminal().then(|| termios::tcgetattr(io::stdin())).transpose()?;
        let screen = Self { keyboard_before: before.clone() };
        if let Some(mut keyboard) = before {
            // Without signals from the keyboard, since Ctrl-Z would leave the shell on our screen.
            keyboard.local_modes -= LocalModes::ICANON | LocalModes::ECHO | LocalModes::ISIG;
            keyboard.special_codes[SpecialCodeIndex::VMIN] = 1;
            termios::tcsetattr(io::stdin(), OptionalActions::Now, &keyboard)?;
            let read = move || {
                io::stdin()
                    .lock()
                    .bytes()
                    .map_while(Result::ok)
                    .try_for_each(|key| press.blocking_send(key))
            };
            std::thread::Builder::new().name("keyboard".into()).spawn(read)?;
        }
        write(ENTER).map(|()| (screen, keys))
    }

    /// With as many rows in each table as fit.
    fn draw(
        &self,
        text: impl Fn(usize, usize) -> String,
        most_rows: usize,
        footer: &str,
    ) -> io::Result<()> {
        let size = termios::tcgetwinsize(io::stdout())?;
        let known = |cells: u16, usual| if cells == 0 { usual } else { usize::from(cells) };
        let (height, width) = (known(size.ws_row, 24) - 1, known(size.ws_col, 80));
        let mut texts = (2..=most_rows).rev().map(|rows| text(rows, width));
        let fitting =
            texts.find(|text| text.lines().count() <= height).unwrap_or_else(|| text(1, width));
        let lines: String =
            fitting.lines().take(height).map(|line| format!("\x1b[2K{line}\r\n")).collect();
        write(&format!("\x1b[H{lines}\x1b[J\x1b[{};1H\x1b[7m{footer}\x1b[m", height + 1))
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        let _terminal_has_gone = write(LEAVE);
        if let Some(before) = &self.keyboard_before {
            let _terminal_has_gone = termios::tcsetattr(io::stdin(), OptionalActions::Now, before);
        }
    }
}

fn write(text: &str) -> io::Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(text.as_bytes()).and_then(|()| out.flush())
}
