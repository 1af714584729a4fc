//! The core's errors as Python exceptions.

use pyo3::exceptions::{PyKeyboardInterrupt, PyValueError};
use pyo3::prelude::*;
use scenerec_core::Error;

pyo3::create_exception!(
    scenerec_rs._core,
    DataError,
    PyValueError,
    "One input image or descriptor set is invalid; the settings and the model are valid."
);

pub trait OrRaise<T> {
    fn or_raise(self) -> PyResult<T>;
}

impl<T> OrRaise<T> for scenerec_core::Result<T> {
    fn or_raise(self) -> PyResult<T> {
        self.map_err(|error| match error {
            Error::Setting(message) => PyValueError::new_err(message),
            Error::Data(message) => DataError::new_err(message),
            Error::Interrupted => PyKeyboardInterrupt::new_err(()),
        })
    }
}
