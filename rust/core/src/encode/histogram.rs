//! Histograms: each region's votes times its weight, normalised as one vector.
//!
//! Csurka, Dance, Fan, Willamowski and Bray, "Visual categorization with bags of keypoints", 2004.

use crate::pipeline::{Layout, Moments};

#[derive(Clone, Copy, PartialEq)]
pub enum Norm {
    None,
    L1,
    L2,
    /// The square root of the L1-normalised histogram, which has unit length.
    Sqrt,
}

pub fn finish(moments: &Moments, layout: &Layout, norm: Norm, out: &mut [f32]) {
    out.fill(0.0);
    for (region, out) in layout.regions.iter().zip(out.chunks_exact_mut(moments.mass.width())) {
        for &cell in &region.cells {
            out.iter_mut()
                .zip(moments.mass.values(cell))
                .for_each(|(out, mass)| *out += region.weight * mass);
        }
    }
    let bins = out.iter().map(|&bin| f64::from(bin));
    let total = match norm {
        Norm::None => return,
        Norm::L1 | Norm::Sqrt => bins.sum::<f64>(),
        Norm::L2 => bins.map(|bin| bin * bin).sum::<f64>().sqrt(),
    };
    let total = (total as f32).max(f32::MIN_POSITIVE);
    for bin in out {
        *bin = if norm == Norm::Sqrt { (*bin / total).sqrt() } else { *bin / total };
    }
}
