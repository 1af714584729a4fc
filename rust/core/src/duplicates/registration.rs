//! Bringing two decoded images to one resolution and one pixel grid.

use super::affine::{Affine, get_size};
use super::high_pass::normalize_contrast;
use crate::base::error::{Result, ensure};
use crate::base::parallel::Workers;
use crate::image::{ImagePlanes, ImageView, Pixels, Size};
use crate::linalg::{Matrix, Values};

/// The side of the first pyramid level, and the factor from one level to the next.
const FIRST_LEVEL_SIDE: f32 = 80.0;
const LEVEL_FACTOR: f32 = 2.5;
const SMOOTHING: f32 = 0.8;
/// The first estimate of the scale is rough, and resizing by nearly 1 would only blur.
const MAX_RESIZE_FACTOR: f32 = 0.94;
/// Bounds on a transform's area.
const AREAS: std::ops::Range<f32> = 0.05..20.0;

/// Both images at equal pixel density, and the transform from `query` to `reference`.
pub(super) struct Registration {
    pub reference: ImagePlanes,
    pub query: ImagePlanes,
    pub transform: Affine,
}

impl Registration {
    /// The density is the lower of the two images', and neither side exceeds about `max_side`.
    pub fn new(
        [reference, query]: [ImageView; 2],
        mut transform: Affine,
        max_side: usize,
        color: bool,
        workers: &Workers,
    ) -> Result<Self> {
        ensure!(Setting: AREAS.contains(&transform.area()), "the transform's area must lie in {AREAS:?}");
        ensure!(Setting: transform.0.as_flattened().iter().all(|value| value.is_finite()), "the transform must be finite");
        let (view, get_side) = (transform.area().sqrt(), |size: Size| (size.area() as f32).sqrt());
        let reference_side = get_side(reference.size)
            .min(get_side(query.size) / view)
            .min(max_side as f32 / view.max(1.0));
        let convert = |image: ImageView, side: f32| {
            let factor = side / get_side(image.size);
            let size =
                scale_size(image.size, if factor > MAX_RESIZE_FACTOR { 1.0 } else { factor });
            ImagePlanes::new(image.pixels()?, size, color, workers)
        };
        let reference = convert(reference, reference_side)?;
        let query = convert(query, reference_side * view)?;
        let level_count = (reference_side / FIRST_LEVEL_SIDE).log(LEVEL_FACTOR).round().max(0.0);
        for level in (0..=level_count as i32).rev() {
            let filter = |plane: &Matrix| {
                let plane = resize_plane(plane, LEVEL_FACTOR.powi(-level), workers)?;
                normalize_contrast(plane, SMOOTHING, workers)
            };
            transform.refine(&filter(&reference.luma)?, &filter(&query.luma)?);
        }
        Ok(Self { reference, query, transform })
    }
}

fn scale_size(size: Size, factor: f32) -> Size {
    let scale = |side: usize| ((side as f32 * factor).round() as usize).max(2);
    Size { width: scale(size.width), height: scale(size.height) }
}

fn resize_plane(plane: &Matrix, factor: f32, workers: &Workers) -> Result<Matrix> {
    if factor == 1.0 {
        return Ok(plane.clone());
    }
    let (size, mut values) = (get_size(plane), plane.to_vec());
    values.iter_mut().for_each(|value| *value = value.clamp(0.0, 1.0));
    let pixels = Pixels::new(Values::Floats(&values), size.width, size.height, 1)?;
    Ok(ImagePlanes::new(pixels, scale_size(size, factor), false, workers)?.luma)
}
