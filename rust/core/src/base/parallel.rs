//! Threads, ordered reductions and cancellation. The only user of rayon.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{self, ThreadId};
use std::time::Instant;

use rayon::{ThreadPool, ThreadPoolBuilder};

use super::error::{Error, Result};

const MAX_THREADS: usize = 256;
const POLL_MILLISECONDS: u64 = 50;

/// The thread count and cancellation callback of one call.
pub struct Workers<'a> {
    threads: usize,
    should_stop: &'a (dyn Fn() -> bool + Sync),
    caller: ThreadId,
    started: Instant,
    next_poll: AtomicU64,
    stopped: AtomicBool,
}

impl Workers<'static> {
    pub fn new(threads: usize) -> Self {
        Workers::interruptible(threads, &|| false)
    }
}

impl<'a> Workers<'a> {
    /// `should_stop` is polled every `POLL_MILLISECONDS`, on the calling thread only.
    pub fn interruptible(threads: usize, should_stop: &'a (dyn Fn() -> bool + Sync)) -> Self {
        Self {
            threads: threads.clamp(1, MAX_THREADS),
            should_stop,
            caller: thread::current().id(),
            started: Instant::now(),
            next_poll: AtomicU64::new(POLL_MILLISECONDS),
            stopped: AtomicBool::new(false),
        }
    }

    /// Returns `Error::Interrupted` after cancellation. Cheap enough to call for each tile.
    pub(crate) fn check(&self) -> Result<()> {
        let now = self.started.elapsed().as_millis() as u64;
        if now >= self.next_poll.load(Relaxed) && thread::current().id() == self.caller {
            self.next_poll.store(now + POLL_MILLISECONDS, Relaxed);
            self.stopped.fetch_or((self.should_stop)(), Relaxed);
        }
        if self.stopped.load(Relaxed) { Err(Error::Interrupted) } else { Ok(()) }
    }

    /// Maps `jobs` in parallel and passes the results to `reduce` in job order, so that neither the
    /// result nor the error depends on the thread count.
    pub(crate) fn map_reduce<J, R: Send>(
        &self,
        jobs: impl ExactSizeIterator<Item = J> + Send,
        map: impl Fn(J) -> Result<R> + Sync,
        reduce: impl FnMut(R) + Send,
    ) -> Result<()> {
        let extra_threads = self.threads.min(jobs.len()).saturating_sub(1);
        let jobs = Mutex::new(jobs.enumerate());
        let results =
            Mutex::new(OrderedReducer { next: 0, pending: BTreeMap::new(), reduce, error: None });
        let work = || {
            loop {
                let Some((index, job)) = lock(&jobs).next() else { break };
                let result = self.check().and_then(|()| map(job));
                if result.is_err() {
                    lock(&jobs).by_ref().for_each(drop);
                }
                lock(&results).push(index, result);
            }
        };
        match (extra_threads > 0).then(|| Pool::get_or_create(extra_threads)).flatten() {
            // The calling thread also runs jobs, because only it can detect a signal.
            Some(pool) => pool.in_place_scope(|scope| {
                (0..extra_threads).for_each(|_| scope.spawn(|_| work()));
                work();
            }),
            None => work(),
        }
        lock(&results).error.take().map_or(Ok(()), Err)
    }

    pub(crate) fn for_each<J>(
        &self,
        jobs: impl ExactSizeIterator<Item = J> + Send,
        run: impl Fn(J) -> Result<()> + Sync,
    ) -> Result<()> {
        self.map_reduce(jobs, run, drop)
    }

    /// Maps a batch with one item per job. `map` receives single-threaded workers that stop when
    /// these do, except that a batch of one item gets all the threads.
    pub(crate) fn map_batch<J, R: Send>(
        &self,
        items: impl ExactSizeIterator<Item = J> + Send,
        map: impl Fn(J, &Workers) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        let item_count = items.len();
        let should_stop = || self.check().is_err();
        let map_item = |item| match item_count {
            1 => map(item, self),
            _ => map(item, &Workers::interruptible(1, &should_stop)),
        };
        let mut results = Vec::with_capacity(item_count);
        self.map_reduce(items, map_item, |result| results.push(result))?;
        Ok(results)
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

struct OrderedReducer<R, F> {
    next: usize,
    pending: BTreeMap<usize, Result<R>>,
    reduce: F,
    error: Option<Error>,
}

impl<R, F: FnMut(R)> OrderedReducer<R, F> {
    fn push(&mut self, index: usize, result: Result<R>) {
        self.pending.insert(index, result);
        while let Some(result) = self.pending.remove(&self.next) {
            match result {
                Ok(value) => (self.reduce)(value),
                Err(error) => return self.error = Some(error),
            }
            self.next += 1;
        }
    }
}

/// A thread-local pool. A global one would need a lock, which `fork` could copy while locked.
struct Pool {
    process: u32,
    threads: Rc<ThreadPool>,
}

impl Pool {
    /// Returns a pool of at least `size` threads, or `None` if threads cannot be spawned.
    fn get_or_create(size: usize) -> Option<Rc<ThreadPool>> {
        thread_local!(static POOL: RefCell<Option<Pool>> = const { RefCell::new(None) });
        POOL.with_borrow_mut(|slot| {
            let process = std::process::id();
            slot.take_if(|pool| {
                pool.process != process || pool.threads.current_num_threads() < size
            });
            if slot.is_none() {
                let threads = ThreadPoolBuilder::new().num_threads(size).build().ok()?;
                *slot = Some(Pool { process, threads: Rc::new(threads) });
            }
            slot.as_ref().map(|pool| pool.threads.clone())
        })
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        // After `fork` the threads are gone, and signalling them to stop could hang.
        if self.process != std::process::id() {
            std::mem::forget(self.threads.clone());
        }
    }
}

/// The `index`-th of `partition_count` near-equal partitions of `0..length`.
pub(crate) fn partition_range(length: usize, index: usize, partition_count: usize) -> Range<usize> {
    length * index / partition_count..length * (index + 1) / partition_count
}

/// Splits `range` into consecutive ranges of `size` indices; the last may be shorter.
pub(crate) fn split_range(
    range: Range<usize>,
    size: usize,
) -> impl ExactSizeIterator<Item = Range<usize>> {
    let end = range.end;
    range.step_by(size).map(move |start| start..end.min(start + size))
}
