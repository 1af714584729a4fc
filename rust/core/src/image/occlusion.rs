//! The image region that occlusion analysis masks.

/// A rectangle, in fractions of the image size, whose descriptors are excluded.
#[derive(Clone, Copy)]
pub struct Occlusion {
    pub left: f32,
    pub top: f32,
    pub right: f32,
    pub bottom: f32,
}

impl Occlusion {
    pub(crate) fn contains(&self, x: f32, y: f32) -> bool {
        (self.left..self.right).contains(&x) && (self.top..self.bottom).contains(&y)
    }
}
