//! The time of the array, which advances a tile at a time.
//!
//! Every stage has one form. A processing element owns one filter and a few positions. At a position it does a
//! product for each *operand* element that is not zero, unless the position is *closed* for its filter.

use std::ops::Range;

use crate::Hardware;
use crate::plan::Layer;

/// What a tile takes beyond its slowest processing element.
const TILE_OVERHEAD: u64 = 2;

/// Which way data goes through a layer.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Direction {
    /// The operand is the layer's input, and the positions are in its output.
    Forward,
    /// The other way round, so that the layer's channels take the place of its filters.
    Backward,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Work {
    pub cycles: u64,
    pub macs: u64,
}

pub(super) struct Tiles<'h> {
    hardware: &'h Hardware,
    batch: usize,
    filters: usize,
    /// The operand's channels, and how many of them a tile takes.
    channels: [usize; 2],
    /// The elements in a channel of the operand.
    area: usize,
    /// The height and the width of the positions of an image.
    map: [usize; 2],
    /// Each position and each operand element that a tap joins. Padding and inserted zeros are in no pair.
    pairs: Vec<(usize, usize)>,
}

impl<'h> Tiles<'h> {
    pub fn new(hardware: &'h Hardware, layer: &Layer, direction: Direction) -> Self {
        let Layer { batch, channels, filters, sweep, .. } = *layer;
        let taps = sweep.window.taps();
        let sources = sweep.sources().into_iter().enumerate().filter(|&(_, source)| source < sweep.inputs());
        let pairs = sources.map(|(at, source)| (at / taps, source));
        let (filters, channels, area, map, pairs) = match direction {
            Direction::Forward => (filters, channels, sweep.inputs(), sweep.output, pairs.collect()),
            Direction::Backward => {
                (channels, filters, sweep.outputs(), sweep.input, pairs.map(|(a, b)| (b, a)).collect())
            }
        };
        Self { hardware, batch, filters, channels: [channels, hardware.channels(taps)], area, map, pairs }
    }

    /// The work if nothing is skipped.
    pub fn dense(&self) -> Work {
        self.work(|_| true, None)
    }

    /// The work on an operand. `open` has an element for each image, filter and position.
    pub fn sparse(&self, operand: &[f32], open: Option<&[u8]>) -> Work {
        self.work(|at| operand[at] != 0.0, open)
    }

    fn work(&self, is_nonzero: impl Fn(usize) -> bool, open: Option<&[u8]>) -> Work {
        let ([channels, step], positions) = (self.channels, self.map[0] * self.map[1]);
        let (tiles, mut work) = (self.tiles(), Work::default());
        for first in (0..channels).step_by(step) {
            let products = self.products(first..channels.min(first + step), &is_nonzero);
            // A processing element's positions may lie in several images.
            let load = |filter: usize, own: &Range<usize>| -> u64 {
                let Some(open) = open else { return products[own.clone()].iter().sum() };
                let images = own.start / positions..own.end.div_ceil(positions);
                let parts = images.map(|image| {
                    let part = own.start.max(image * positions)..own.end.min((image + 1) * positions);
                    let open = &open[(image * (self.filters - 1) + filter) * positions + part.start..];
                    products[part].iter().zip(open).map(|(count, &open)| count * u64::from(open)).sum::<u64>()
                });
                parts.sum()
            };
            for group in (0..self.filters).step_by(self.hardware.filters()) {
                let group = group..self.filters.min(group + self.hardware.filters());
                // With nothing closed, all filters have the work of the first.
                let (distinct, each) =
                    if open.is_some() { (group.len(), 1) } else { (1, group.len() as u64) };
                for tile in &tiles {
                    let loads = group
                        .clone()
                        .take(distinct)
                        .flat_map(|filter| tile.iter().map(move |own| (filter, own)));
                    let loads = loads.map(|(filter, own)| load(filter, own));
                    let (slowest, total) =
                        loads.fold((0, 0), |(most, total), load| (load.max(most), total + load));
                    work.cycles += slowest + TILE_OVERHEAD;
                    work.macs += total * each;
                }
            }
        }
        work
    }

    /// For each position of the batch, the products with some of the operand's channels.
    fn products(&self, channels: Range<usize>, is_nonzero: impl Fn(usize) -> bool) -> Vec<u64> {
        let positions = self.map[0] * self.map[1];
        let mut products = vec![0; self.batch * positions];
        for (image, products) in products.chunks_mut(positions).enumerate() {
            let mut nonzeros = vec![0; self.area];
            for start in channels.clone().map(|channel| (image * self.channels[0] + channel) * self.area) {
                nonzeros
                    .iter_mut()
                    .enumerate()
                    .for_each(|(at, count)| *count += u64::from(is_nonzero(start + at)));
            }
            self.pairs.iter().for_each(|&(position, element)| products[position] += nonzeros[element]);
        }
        products
    }

    /// For each tile, the positions of each row of processing elements that has any.
    fn tiles(&self) -> Vec<Vec<Range<usize>>> {
        let (rows, width) = (self.batch * self.map[0], self.map[1]);
        let (elements, outputs) = (self.hardware.rows as usize, self.hardware.outputs as usize);
        // Rows of a narrow map are folded together, but not so far that processing elements would idle.
        let fold = (outputs / width).clamp(1, rows.div_ceil(elements));
        let mut tiles = Vec::new();
        for top in (0..rows).step_by(fold * elements) {
            for left in (0..width).step_by(outputs) {
                let own = |row: usize| {
                    row * width + left..(rows.min(row + fold) - 1) * width + width.min(left + outputs)
                };
                tiles.push((top..rows).step_by(fold).take(elements).map(own).collect());
            }
        }
        tiles
    }
}
