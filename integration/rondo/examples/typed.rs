//! A service whose requests and replies are Rust values.

use std::collections::HashMap;
use std::error::Error;

use rondo::codec::MessagePack;
use rondo::{AppError, CallError, Endpoint, Router, Typed};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Booking {
    account: String,
    amount: i64,
}

/// Books an amount, and gives the new balance.
const BOOK: Typed<Booking, i64, MessagePack> = Typed::with_codec(1);
const OVERDRAWN: u16 = 1;

fn main() -> Result<(), Box<dyn Error>> {
    let mut balances = HashMap::<String, i64>::new();
    let mut router = Router::new().typed(BOOK, move |Booking { account, amount }| {
        let balance = balances.entry(account).or_default();
        let booked = balance.checked_add(amount).filter(|&booked| booked >= 0);
        *balance = booked.ok_or(AppError::new(OVERDRAWN, format!("the balance is {balance}")))?;
        Ok(*balance)
    });
    let mut server = Endpoint::bind("127.0.0.1:0")?;
    let address = server.local_addr();
    std::thread::spawn(move || server.run_until(&mut router, |_| false));

    let mut client = Endpoint::bind("127.0.0.1:0")?;
    let session = client.connect(address)?;
    let mut book = |amount| {
        let result =
            client.call_typed(&mut (), session, BOOK, &Booking { account: "petty".into(), amount });
        match &result {
            Ok(balance) => println!("{amount:+}: the balance is {balance}"),
            Err(error) => println!("{amount:+}: {error}"),
        }
        result
    };
    assert_eq!(book(100), Ok(100));
    assert_eq!(book(-30), Ok(70));
    assert!(matches!(book(-80), Err(CallError::Application(error)) if error.code() == OVERDRAWN));

    // Bytes that are no booking never reach the handler.
    let garbage = client.call_blocking(&mut (), session, BOOK.method(), &[0xff; 3]).unwrap_err();
    println!("{garbage}");
    assert!(matches!(garbage, CallError::BadRequest(_)));
    Ok(())
}
