//! What knows whether a node's machine still exists.

use std::{error::Error, io, path::PathBuf, process::Stdio};

use async_trait::async_trait;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{io::AsyncReadExt, process::Command};

/// The state of the machine behind a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Instance {
    /// Nothing is changed.
    Running,
    /// The node is tainted.
    Shutdown,
    /// The node is deleted. Say this only when it is certain.
    Gone,
}

/// A cloud, as the `nodes` controller needs it. Give one to [`Extensions`](crate::Extensions).
#[async_trait]
pub trait NodeProvider: Send + Sync + 'static {
    /// Asked each period about every node that is not Ready and has a provider ID. The future is
    /// dropped at `--node-provider-timeout`. An error is logged, and changes nothing.
    async fn instance(&self, node: &str, provider_id: &str) -> Result<Instance, Box<dyn Error + Send + Sync>>;
}

/// Runs `PROGRAM NODE PROVIDER_ID`, with no shell, and reads one word.
pub(crate) struct Program(pub PathBuf);

#[async_trait]
impl NodeProvider for Program {
    async fn instance(&self, node: &str, provider_id: &str) -> Result<Instance, Box<dyn Error + Send + Sync>> {
        match self.run(node, provider_id).await?.trim() {
            "running" => Ok(Instance::Running),
            "shutdown" => Ok(Instance::Shutdown),
            "gone" => Ok(Instance::Gone),
            _ => Err("it printed none of running, shutdown and gone".into()),
        }
    }
}

impl Program {
    async fn run(&self, node: &str, provider_id: &str) -> io::Result<String> {
        // A kubelet chooses its own provider ID, and must not be able to pass an option with it.
        if provider_id.starts_with('-') {
            return Err(io::Error::other("the provider ID starts with a hyphen"));
        }
        let mut command = Command::new(&self.0);
        let mut child = command
            .args([node, provider_id])
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        let mut group = Group(child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)));
        let mut output = String::new();
        child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?.take(1024).read_to_string(&mut output).await?;
        let status = child.wait().await?;
        // Its id is free for another process now.
        group.0.take();
        if status.success() { Ok(output) } else { Err(io::Error::other(format!("it ended with {status}"))) }
    }
}

/// Kills a script that is given up on, and the cloud's CLI that it started.
struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(group) = self.0 {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}
