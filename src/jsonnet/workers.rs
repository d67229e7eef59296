//! The workers: started on demand, shared out by namespace, and killed when they overrun.

use std::{io, process::Stdio};

use parking_lot::Mutex;
use tokio::{
    io::{AsyncWriteExt, BufReader},
    process::{Child, ChildStdin, ChildStdout, Command},
    time::{Instant, timeout_at},
};

use super::{
    imports::Libraries,
    protocol,
    protocol::{FromWorker, Output, Task, ToWorker},
    worker,
};
use crate::{metrics::METRICS, scheduling::FairSemaphore};

#[derive(Debug, thiserror::Error)]
pub(crate) enum EvalError {
    #[error("{0}")]
    Template(String),
    #[error("the template did not finish in time")]
    Timeout,
    #[error(
        "the template ran out of memory ({} MiB) or of stack. If it builds an object with std.foldl and +, \
         write a comprehension instead: {{ [key]: value for key in keys }}",
        worker::MEMORY >> 20
    )]
    Crashed,
    #[error("no Jsonnet worker was free in time; try again")]
    Busy,
    #[error("cannot start a Jsonnet worker: {0}")]
    Spawn(io::Error),
}

pub(crate) struct Workers {
    slots: FairSemaphore,
    idle: Mutex<Vec<Worker>>,
    traces: Option<Mutex<Vec<String>>>,
}

impl Workers {
    /// One namespace gets at most half of `size`.
    pub fn new(size: usize) -> Self {
        Self { slots: FairSemaphore::new(size), idle: Mutex::default(), traces: None }
    }

    /// For a command that runs one template at a time, and shows what `std.trace` says.
    pub fn traced() -> Self {
        Self { traces: Some(Mutex::default()), ..Self::new(2) }
    }

    pub fn take_traces(&self) -> Vec<String> {
        self.traces.as_ref().map(|traces| std::mem::take(&mut *traces.lock())).unwrap_or_default()
    }

    pub async fn run(
        &self,
        task: Task,
        template: &str,
        input: &str,
        libraries: &Libraries,
        deadline: Instant,
    ) -> Result<Output, EvalError> {
        let slot = timeout_at(deadline, self.slots.acquire(&libraries.namespace));
        let _slot = slot.await.map_err(|_| EvalError::Busy)?;

        let mut worker = self.idle_worker().map_or_else(Worker::start, Ok).map_err(EvalError::Spawn)?;
        let evaluation = worker.run(task, template, input, libraries, self.traces.as_ref());
        let (error, cause) = match timeout_at(deadline, evaluation).await {
            Ok(Ok(result)) => {
                self.idle.lock().push(worker);
                return result.map_err(EvalError::Template);
            }
            Ok(Err(_)) => (EvalError::Crashed, "crashed"),
            Err(_) => (EvalError::Timeout, "timeout"),
        };
        METRICS.workers_killed.get_or_create(&[("cause", cause)]).inc();
        let _ = worker.process.kill().await;
        Err(error)
    }

    fn idle_worker(&self) -> Option<Worker> {
        let mut idle = self.idle.lock();
        std::iter::from_fn(|| idle.pop())
            .find_map(|mut worker| matches!(worker.process.try_wait(), Ok(None)).then_some(worker))
    }
}

/// Dropping one kills its process, so a request that is abandoned leaves nothing running.
struct Worker {
    process: Child,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
}

impl Worker {
    fn start() -> io::Result<Self> {
        // After an upgrade in place, the path holds another version or nothing. This is still us.
        let own = std::path::Path::new("/proc/self/exe");
        let mut process = Command::new(if own.exists() { own.to_owned() } else { std::env::current_exe()? })
            .arg0("poolgate")
            .arg(worker::COMMAND)
            .env_clear()
            // By default mimalloc reserves 1 GiB before `main`, where no limit could count it.
            .env("MIMALLOC_ARENA_RESERVE", "32MiB")
            // A Ctrl-C is for the server, which still has requests to finish.
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .kill_on_drop(true)
            .spawn()?;
        let (input, output) = process.stdin.take().zip(process.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
        Ok(Self { process, input, output: BufReader::new(output) })
    }

    async fn run(
        &mut self,
        task: Task,
        template: &str,
        input: &str,
        libraries: &Libraries,
        traces: Option<&Mutex<Vec<String>>>,
    ) -> io::Result<Result<Output, String>> {
        let run = ToWorker::Run { task, template: template.to_owned(), wants_traces: traces.is_some() };
        let mut message = protocol::encode(&run, input)?;
        loop {
            self.input.write_all(&std::mem::take(&mut message)).await?;
            message = match protocol::receive(&mut self.output).await? {
                (FromWorker::Done { read_trigger }, json) => return Ok(Ok(Output { json, read_trigger })),
                (FromWorker::Failed, why) => return Ok(Err(why)),
                (FromWorker::Trace, trace) => {
                    if let Some(traces) = traces {
                        traces.lock().push(trace);
                    }
                    continue;
                }
                (FromWorker::Import { importer, path }, _) => match libraries.read(&importer, &path).await {
                    Ok((path, source)) => protocol::encode(&ToWorker::Found(path), &source)?,
                    Err(why) => protocol::encode(&ToWorker::NotFound(why), "")?,
                },
            };
        }
    }
}
