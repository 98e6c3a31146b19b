//! ResNet-18 (He, Zhang, Ren and Sun, 2016), from weights with PyTorch's names.

use safetensors::SafeTensors;

const EPSILON: f32 = 1e-5;

/// A square, row by row, with the channels of each point together.
#[derive(Clone)]
pub struct Planes {
    pub side: usize,
    pub channels: usize,
    pub values: Vec<f32>,
}

impl Planes {
    /// The points under a window that is centred on a point of the output, each with its place in the window.
    fn window(
        &self,
        (row, column): (usize, usize),
        size: usize,
        stride: usize,
    ) -> impl Iterator<Item = (usize, &[f32])> {
        let within = move |centre: usize, offset: usize| {
            (centre * stride + offset).checked_sub(size / 2).filter(|at| *at < self.side)
        };
        (0..size * size).filter_map(move |place| {
            let point = within(row, place / size)? * self.side + within(column, place % size)?;
            Some((place, &self.values[point * self.channels..][..self.channels]))
        })
    }

    fn rectified(mut self) -> Self {
        self.values.iter_mut().for_each(|value| *value = value.max(0.0));
        self
    }

    /// The largest of each 3 by 3 points, at half the side.
    fn pooled(&self) -> Self {
        let side = self.side / 2;
        let mut values = vec![f32::MIN; side * side * self.channels];
        for (at, largest) in values.chunks_mut(self.channels).enumerate() {
            for (_, point) in self.window((at / side, at % side), 3, 2) {
                largest.iter_mut().zip(point).for_each(|(largest, value)| *largest = largest.max(*value));
            }
        }
        Self { side, values, ..*self }
    }
}

/// A convolution, with the batch normalisation that follows it folded in.
struct Convolution {
    size: usize,
    stride: usize,
    /// By place in the window, then input channel, then output channel.
    weights: Vec<f32>,
    biases: Vec<f32>,
}

fn numbers(tensors: &SafeTensors, name: &str) -> Vec<f32> {
    let tensor = tensors.tensor(name).expect("the model is a ResNet-18");
    tensor.data().as_chunks().0.iter().copied().map(f32::from_le_bytes).collect()
}

impl Convolution {
    fn load(tensors: &SafeTensors, [name, norm]: [String; 2], size: usize, stride: usize) -> Self {
        let [gains, shifts, means, variances] =
            ["weight", "bias", "running_mean", "running_var"].map(|part| numbers(tensors, &format!("{norm}.{part}")));
        let (given, outputs, places) = (numbers(tensors, &format!("{name}.weight")), gains.len(), size * size);
        let gains: Vec<_> =
            gains.iter().zip(variances).map(|(gain, variance)| gain / (variance + EPSILON).sqrt()).collect();
        let inputs = given.len() / outputs / places;
        let weight = |at: usize| {
            let (place, input, output) = (at / outputs / inputs, at / outputs % inputs, at % outputs);
            gains[output] * given[(output * inputs + input) * places + place]
        };
        let biases = (0..outputs).map(|at| shifts[at] - gains[at] * means[at]).collect();
        Self { size, stride, weights: (0..given.len()).map(weight).collect(), biases }
    }

    #[target_feature(enable = "simd128")]
    fn apply(&self, input: &Planes) -> Planes {
        let (side, channels) = (input.side / self.stride, self.biases.len());
        let mut values = self.biases.repeat(side * side);
        for (at, sums) in values.chunks_mut(channels).enumerate() {
            for (place, point) in input.window((at / side, at % side), self.size, self.stride) {
                let rows = self.weights[place * point.len() * channels..].chunks(channels);
                // Rectifying leaves about half of all values at zero.
                for (value, weights) in point.iter().zip(rows).filter(|(value, _)| **value != 0.0) {
                    for (sums, weights) in sums.as_chunks_mut::<32>().0.iter_mut().zip(weights.as_chunks::<32>().0) {
                        *sums = std::array::from_fn(|at| sums[at] + value * weights[at]);
                    }
                }
            }
        }
        Planes { side, channels, values }
    }
}

pub struct ResNet {
    stem: Convolution,
    /// Two convolutions, and one for the way round them if they halve the side.
    blocks: Vec<([Convolution; 2], Option<Convolution>)>,
    classes: [Vec<f32>; 2],
}

impl ResNet {
    pub fn load(file: &[u8]) -> Self {
        let tensors = &SafeTensors::deserialize(file).expect("the model is in safetensors");
        let block = |at: usize| {
            let (halves, prefix) = (at > 0 && at.is_multiple_of(2), format!("layer{}.{}", 1 + at / 2, at % 2));
            let load = |names: [&str; 2], size, stride| {
                Convolution::load(tensors, names.map(|it| format!("{prefix}.{it}")), size, stride)
            };
            let both = [load(["conv1", "bn1"], 3, if halves { 2 } else { 1 }), load(["conv2", "bn2"], 3, 1)];
            (both, halves.then(|| load(["downsample.0", "downsample.1"], 1, 2)))
        };
        let stem = Convolution::load(tensors, ["conv1", "bn1"].map(String::from), 7, 2);
        Self {
            stem,
            blocks: (0..8).map(block).collect(),
            classes: ["fc.weight", "fc.bias"].map(|it| numbers(tensors, it)),
        }
    }

    /// The score of each class.
    pub fn run(&self, photo: Planes) -> Vec<f32> {
        let mut planes = self.stem.apply(&photo).rectified().pooled();
        for ([first, second], round) in &self.blocks {
            let mut sum = second.apply(&first.apply(&planes).rectified());
            let round = round.as_ref().map_or_else(|| planes.clone(), |round| round.apply(&planes));
            sum.values.iter_mut().zip(round.values).for_each(|(sum, value)| *sum += value);
            planes = sum.rectified();
        }
        let (Planes { side, channels, values }, [weights, biases]) = (planes, &self.classes);
        let mean = |channel: usize| values[channel..].iter().step_by(channels).sum::<f32>() / (side * side) as f32;
        let means: Vec<_> = (0..channels).map(mean).collect();
        let score =
            |(weights, bias): (&[f32], &f32)| bias + weights.iter().zip(&means).map(|(a, b)| a * b).sum::<f32>();
        weights.chunks(channels).zip(biases).map(score).collect()
    }
}
