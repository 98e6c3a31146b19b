//! Shamir's sharing of a key, in constant time.

use shamirsecretsharing::hazmat::{combine_keyshares, create_keyshares};

use crate::SecretKey;

/// So many shares, of which any `threshold` give the key, and fewer give nothing.
pub fn split(key: &SecretKey, count: u8, threshold: u8) -> Option<Vec<Vec<u8>>> {
    create_keyshares(key.expose(), count, threshold).ok()
}

/// The key that distinct shares give. With too few or a wrong one it is another key, so the caller has to check it.
pub fn combine(shares: &[Vec<u8>]) -> Option<SecretKey> {
    Some(SecretKey::from_bytes(combine_keyshares(shares).ok()?.try_into().ok()?))
}

#[test]
fn any_two_of_three_shares_give_the_key_and_one_does_not() {
    let key = SecretKey::generate();
    let [a, b, c] = split(&key, 3, 2).and_then(|it| <[_; 3]>::try_from(it).ok()).expect("three shares");
    let gives = |shares: &[Vec<u8>]| combine(shares).is_some_and(|found| found.expose() == key.expose());
    assert!(gives(&[a.clone(), c.clone()]) && gives(&[c, b]) && !gives(&[a]) && !gives(&[vec![1]]));
}
