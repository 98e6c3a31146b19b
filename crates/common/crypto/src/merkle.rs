//! The Merkle tree of RFC 9162 §2.1, which lets one signature cover a batch.

use crate::{Digest, Hasher};

/// The hash of one entry.
pub fn leaf(entry: &[u8]) -> Digest {
    hash(0, &[entry])
}

fn parent(left: &Digest, right: &Digest) -> Digest {
    hash(1, &[&left.0, &right.0])
}

fn hash(prefix: u8, parts: &[&[u8]]) -> Digest {
    let mut hasher = Hasher::default();
    hasher.update(&[prefix]);
    parts.iter().for_each(|part| hasher.update(part));
    hasher.finish()
}

/// Every level of a tree, the leaves first.
pub struct Tree(Vec<Vec<Digest>>);

impl Tree {
    /// The tree over `leaves`.
    pub fn new(leaves: Vec<Digest>) -> Self {
        let mut levels = vec![leaves];
        while let Some(level) = levels.last().filter(|level| level.len() > 1) {
            // A node without a sibling moves up as it is.
            let pairs = level.chunks(2).map(|pair| pair.get(1).map_or(pair[0], |right| parent(&pair[0], right)));
            levels.push(pairs.collect());
        }
        Self(levels)
    }

    /// The hash that stands for all the leaves.
    pub fn root(&self) -> Digest {
        self.0.last().and_then(|top| top.first().copied()).unwrap_or_else(|| Digest::of(b""))
    }

    /// The siblings on the way from leaf `index` to the root.
    pub fn path(&self, index: usize) -> Vec<Digest> {
        self.0.iter().enumerate().filter_map(|(height, level)| level.get((index >> height) ^ 1).copied()).collect()
    }
}

/// The root that `path` leads to from leaf `index` of `size`, if the path has the right length.
pub fn root_from_path(leaf: Digest, mut index: u32, mut size: u32, path: &[Digest]) -> Option<Digest> {
    if index >= size {
        return None;
    }
    let (mut node, mut siblings) = (leaf, path.iter());
    while size > 1 {
        if index % 2 == 1 {
            node = parent(siblings.next()?, &node);
        } else if index + 1 < size {
            node = parent(&node, siblings.next()?);
        }
        (index, size) = (index / 2, size.div_ceil(2));
    }
    siblings.next().is_none().then_some(node)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The RFC's recursive definition: split at the largest power of two below the size.
    fn by_definition(leaves: &[Digest]) -> Digest {
        if let [only] = leaves {
            return *only;
        }
        let (left, right) = leaves.split_at(leaves.len().next_power_of_two() / 2);
        parent(&by_definition(left), &by_definition(right))
    }

    #[test]
    fn each_path_proves_its_own_leaf_and_place_and_no_other() {
        for size in 1..=33u32 {
            let leaves: Vec<_> = (0..size).map(|n| leaf(&n.to_be_bytes())).collect();
            let tree = Tree::new(leaves.clone());
            assert_eq!(tree.root(), by_definition(&leaves));
            for (index, &own) in leaves.iter().enumerate() {
                let path = tree.path(index);
                for claimed in 0..=size {
                    let proven = root_from_path(own, claimed, size, &path) == Some(tree.root());
                    assert_eq!(proven, claimed as usize == index);
                }
                assert_ne!(root_from_path(leaf(b"other"), index as u32, size, &path), Some(tree.root()));
            }
        }
    }
}
