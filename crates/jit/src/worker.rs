//! The compiler thread.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::tools::{Product, Task, Tools};

/// As much as a main thread has, which is what the passes and Cranelift are tested on.
const STACK_BYTES: usize = 8 << 20;

/// The product of a task and the time that it took, or the panic that ended it.
type Done = thread::Result<(Product, Duration)>;

/// Performs tasks in the order in which they are sent. Dropping it waits for the one in progress.
pub(crate) struct Worker {
    tasks: Sender<Task>,
    products: Receiver<Done>,
    /// One that [`has_product`](Self::has_product) has taken from the channel.
    next: Option<Done>,
    /// Declared last: the thread ends only once the channels are closed.
    _thread: Joined,
}

struct Joined(Option<JoinHandle<()>>);

impl Drop for Joined {
    fn drop(&mut self) {
        _ = self.0.take().map(JoinHandle::join);
    }
}

impl Worker {
    pub(crate) fn spawn(mut tools: Tools) -> io::Result<Self> {
        let ((tasks, inbox), (outbox, products)) = (channel(), channel());
        let builder = thread::Builder::new().name("unheap-jit".into()).stack_size(STACK_BYTES);
        let thread = builder.spawn(move || {
            for task in inbox {
                if outbox.send(catch_unwind(AssertUnwindSafe(|| tools.perform(task)))).is_err() {
                    return;
                }
            }
        })?;
        Ok(Self { tasks, products, next: None, _thread: Joined(Some(thread)) })
    }

    pub(crate) fn send(&self, task: Task) {
        self.tasks.send(task).expect("the thread lives as long as its channels");
    }

    pub(crate) fn has_product(&mut self) -> bool {
        self.next = self.receive(false);
        self.next.is_some()
    }

    /// The product of the oldest task, once it is done.
    pub(crate) fn receive(&mut self, waits: bool) -> Option<Done> {
        let products = &self.products;
        self.next
            .take()
            .or_else(|| if waits { products.recv().ok() } else { products.try_recv().ok() })
    }
}
