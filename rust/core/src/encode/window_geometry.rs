//! Which windows contain a descriptor.

use crate::image::Size;
use crate::source::Frame;

/// Squares that start at every multiple of the stride, in pixels.
#[derive(Clone, Copy)]
pub struct Windows {
    pub side: usize,
    pub stride: usize,
}

/// The indices of the first and last window along an axis that contain a descriptor.
pub type WindowRange = [i32; 2];

#[inline(always)]
pub fn contains_window([first, last]: WindowRange, window: usize) -> bool {
    (first..=last).contains(&(window as i32))
}

#[derive(Clone, Copy)]
pub struct Geometry {
    pub windows: Windows,
    pub size: Size,
    /// A descriptor may extend beyond a window by this many pixels, to absorb rounding errors.
    pub tolerance: f32,
}

impl Geometry {
    #[inline(always)]
    pub fn find_columns(self, frame: Frame) -> WindowRange {
        self.find_windows(frame.x * self.size.width as f32, frame.side)
    }

    #[inline(always)]
    pub fn find_rows(self, frame: Frame) -> WindowRange {
        self.find_windows(frame.y * self.size.height as f32, frame.side)
    }

    #[inline(always)]
    fn find_windows(self, center: f32, side: f32) -> WindowRange {
        let stride = self.windows.stride as f32;
        let radius = 0.5 * side * self.size.width as f32 - self.tolerance;
        let first = ((center + radius - self.windows.side as f32) / stride).ceil();
        [first as i32, ((center - radius) / stride).floor() as i32]
    }

    /// Converts `frame` from fractions of the image to fractions of a window.
    #[inline(always)]
    pub fn to_window_frame(self, frame: Frame, row: usize, column: usize) -> Frame {
        let Windows { side, stride } = self.windows;
        let [width, height, stride] =
            [self.size.width, self.size.height, stride].map(|length| length as f32 / side as f32);
        Frame {
            x: frame.x * width - column as f32 * stride,
            y: frame.y * height - row as f32 * stride,
            side: frame.side * width,
        }
    }
}
