//! Running core calls without the GIL, where a signal or another thread can stop them.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use pyo3::prelude::*;

use crate::errors::OrRaise;

#[pyclass(frozen, module = "scenerec_rs._core")]
pub struct Workers {
    threads: usize,
    stopped: AtomicBool,
}

#[pymethods]
impl Workers {
    #[new]
    fn new(threads: usize) -> Self {
        Self { threads, stopped: AtomicBool::new(false) }
    }

    #[getter]
    fn thread_count(&self) -> usize {
        self.threads
    }

    /// Cancels the calls that use this object. Needed because only the main thread receives
    /// signals.
    fn stop(&self) {
        self.stopped.store(true, Relaxed);
    }
}

impl Workers {
    pub fn run<T: Send>(
        &self,
        py: Python,
        work: impl FnOnce(&scenerec_core::Workers) -> scenerec_core::Result<T> + Send,
    ) -> PyResult<T> {
        if self.stopped.load(Relaxed) {
            return Err(scenerec_core::Error::Interrupted).or_raise();
        }
        let signal_error = OnceLock::new();
        let should_stop = || {
            let signal = Python::try_attach(|py| py.check_signals().err()).flatten();
            signal.map(|error| signal_error.set(error)).is_some() || self.stopped.load(Relaxed)
        };
        let result =
            py.detach(|| work(&scenerec_core::Workers::interruptible(self.threads, &should_stop)));
        signal_error.into_inner().map_or_else(|| result.or_raise(), Err)
    }
}
