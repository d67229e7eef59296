//! The worker process: it limits itself, and then evaluates what it is sent.

use std::{collections::HashMap, io, io::Write, process::ExitCode, thread, time::Duration};

use rsjsonnet_lang::arena::Arena;
use rustix::process::{Resource, Rlimit, getppid, nice, setrlimit};

use super::{
    evaluator::Machine,
    protocol,
    protocol::{FromWorker, ToWorker},
};
use crate::json::clip;

/// The hidden subcommand that starts a worker.
pub(crate) const COMMAND: &str = "jsonnet-worker";
pub(crate) const MEMORY: u64 = 160 << 20;
const STACK: usize = 8 << 20;

pub(crate) fn main() -> ExitCode {
    let server = getppid();
    let Ok(work) = confine().and_then(|()| thread::Builder::new().stack_size(STACK).spawn(serve)) else {
        return ExitCode::FAILURE;
    };
    // An idle worker ends when its input closes. This ends a busy one whose server was killed.
    let watchdog = thread::Builder::new().stack_size(64 << 10).spawn(move || {
        while getppid() == server {
            thread::sleep(Duration::from_millis(200));
        }
        std::process::exit(1);
    });
    if watchdog.is_ok() && work.join().is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn confine() -> io::Result<()> {
    // These two only decide who suffers first when the machine is short, so they may fail.
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
    let _ = nice(10);
    for (resource, most) in [(Resource::Data, MEMORY), (Resource::Core, 0), (Resource::Fsize, 0), (Resource::Nofile, 0)]
    {
        setrlimit(resource, Rlimit { current: Some(most), maximum: Some(most) })?;
    }
    Ok(())
}

fn serve() -> io::Result<()> {
    let mut from_server = io::stdin().lock();
    let mut to_server = io::stdout().lock();
    let mut send = |header: &FromWorker, body: &str| {
        to_server.write_all(&protocol::encode(header, body)?).and_then(|()| to_server.flush())
    };
    loop {
        let arena = Arena::new();
        let mut machine = Machine::new(&arena);
        while !machine.is_worn() {
            let (ToWorker::Run { task, template, wants_traces }, input) = protocol::read(&mut from_server)? else {
                return Err(io::Error::other("expected a task"));
            };
            // Asked once, so that a library cannot change in the middle of an evaluation.
            let mut known = HashMap::new();
            let mut fetch = |importer: &str, path: &str| {
                let ask = || {
                    let sent =
                        send(&FromWorker::Import { importer: importer.into(), path: clip(path, 1024).into() }, "");
                    match sent.and_then(|()| protocol::read(&mut from_server)) {
                        Ok((ToWorker::Found(path), source)) => Ok((path, source)),
                        Ok((ToWorker::NotFound(why), _)) => Err(why),
                        _ => Err("the server has gone".to_owned()),
                    }
                };
                known.entry((importer.to_owned(), path.to_owned())).or_insert_with(ask).clone()
            };
            let mut traces = wants_traces.then(Vec::new);
            let result = machine.run(task, template, &input, &mut fetch, traces.as_mut());
            for trace in traces.unwrap_or_default() {
                send(&FromWorker::Trace, &trace)?;
            }
            match result {
                Ok(output) => send(&FromWorker::Done { read_trigger: output.read_trigger }, &output.json)?,
                Err(why) => {
                    send(&FromWorker::Failed, clip(&why, 2048))?;
                    // An evaluation that stopped half-way may have left the standard library so too.
                    break;
                }
            }
        }
    }
}
