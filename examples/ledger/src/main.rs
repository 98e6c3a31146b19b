//! A ledger. However many transfers run at once, and wherever the node crashes, no money appears or vanishes.
//!
//! ```sh
//! cloister call -X POST ledger/main/open/ada/100
//! cloister call -X POST ledger/main/open/bob/0
//! cloister call -X POST ledger/main/transfer/ada/bob/30
//! cloister call ledger/main/balances
//! ```

use cloister::state::store::{self, Transaction};
use wstd::http::{Body, Error, Request, Response};

wit_bindgen::generate!({ path: "../../wit", world: "imports" });

const ACCOUNTS: &str = "account/";

#[wstd::http_server]
async fn main(request: Request<Body>) -> Result<Response<Body>, Error> {
    let (bucket, path) = (store::open("ledger")?, request.uri().path().split('/').skip(1).collect::<Vec<_>>());
    let amount = path.last().and_then(|amount| amount.parse().ok());
    loop {
        let transaction = bucket.begin();
        let (status, text) = match (request.method().as_str(), &path[..], amount) {
            ("POST", ["open", name, _], Some(amount)) => open(&transaction, name, amount)?,
            ("POST", ["transfer", from, to, _], Some(amount)) => transfer(&transaction, from, to, amount)?,
            ("GET", ["balances"], _) => (200, balances(&transaction)?),
            _ => (400, "POST /open/NAME/AMOUNT, POST /transfer/FROM/TO/AMOUNT, or GET /balances\n".into()),
        };
        // A refusal is committed too: it stands only if the balances that it rests on were still true.
        if store::commit(transaction)? {
            return Ok(Response::builder().status(status).body(text.into())?);
        }
    }
}

fn open(transaction: &Transaction, name: &str, amount: u64) -> Result<(u16, String), Error> {
    if balance(transaction, name)?.is_some() {
        return Ok((409, format!("{name} has an account already\n")));
    }
    set_balance(transaction, name, amount).map(|()| (201, format!("{name} {amount}\n")))
}

fn transfer(transaction: &Transaction, from: &str, to: &str, amount: u64) -> Result<(u16, String), Error> {
    let Some((source, target)) = balance(transaction, from)?.zip(balance(transaction, to)?) else {
        return Ok((404, "there is no such account\n".into()));
    };
    let Some((source, target)) = source.checked_sub(amount).zip(target.checked_add(amount)).filter(|_| from != to)
    else {
        return Ok((409, format!("{from} cannot pay {amount} to {to}\n")));
    };
    set_balance(transaction, from, source)?;
    set_balance(transaction, to, target).map(|()| (200, format!("{from} {source}\n{to} {target}\n")))
}

fn balances(transaction: &Transaction) -> Result<String, Error> {
    let (mut text, mut next) = (String::new(), Some(Vec::new()));
    while let Some(start) = next {
        let page = transaction.scan(ACCOUNTS.as_bytes(), &start, 1000)?;
        for entry in page.entries {
            text += &format!("{} {}\n", str::from_utf8(&entry.key[ACCOUNTS.len()..])?, str::from_utf8(&entry.value)?);
        }
        next = page.next;
    }
    Ok(text)
}

fn balance(transaction: &Transaction, name: &str) -> Result<Option<u64>, Error> {
    let Some(digits) = transaction.get(format!("{ACCOUNTS}{name}").as_bytes())? else { return Ok(None) };
    Ok(Some(str::from_utf8(&digits)?.parse()?))
}

fn set_balance(transaction: &Transaction, name: &str, amount: u64) -> Result<(), Error> {
    Ok(transaction.set(format!("{ACCOUNTS}{name}").as_bytes(), amount.to_string().as_bytes())?)
}
