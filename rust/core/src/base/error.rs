//! The crate's one error type.

#[derive(Debug, thiserror::Error, PartialEq)]
pub enum Error {
    /// A setting or the model is invalid, so every input would fail.
    #[error("{0}")]
    Setting(String),
    /// One input image or descriptor set is invalid; other inputs may succeed.
    #[error("{0}")]
    Data(String),
    #[error("interrupted")]
    Interrupted,
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    /// Converts `Data` to `Setting`, for data checks applied to a model's arrays.
    pub fn into_setting(self) -> Self {
        match self {
            Self::Data(message) => Self::Setting(message),
            other => other,
        }
    }
}

/// Maps `Error::Data` to `None`, so that one invalid image does not fail its batch.
pub(crate) fn skip_data_error<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(Error::Data(_)) => Ok(None),
        other => other.map(Some),
    }
}

/// Returns the named kind of `Error`, with a formatted message, unless the condition holds.
macro_rules! ensure {
    ($kind:ident: $condition:expr, $($message:tt)+) => {
        let is_satisfied: bool = $condition;
        if !is_satisfied {
            return Err($crate::base::error::Error::$kind(format!($($message)+)));
        }
    };
}
pub(crate) use ensure;
