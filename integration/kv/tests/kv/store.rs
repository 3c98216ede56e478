use std::collections::HashMap;

use rand::{Rng, SeedableRng};
use rondo_kv::{Error, Store};

fn get(store: &Store, key: &[u8]) -> Option<Vec<u8>> {
    store.get(key, |value| value.map(<[u8]>::to_vec))
}

#[test]
fn it_agrees_with_a_map_even_when_full() {
    let mut random = rand_pcg::Pcg64Mcg::seed_from_u64(1);
    let (store, mut model, mut refusals) = (Store::new(200_000), HashMap::new(), 0);
    for _ in 0..100_000 {
        let number: u16 = random.random_range(0..1000);
        let key = number.to_le_bytes().repeat(usize::from(number % 60));
        match random.random_range(0..4) {
            0 => assert_eq!(store.delete(&key), model.remove(&key).is_some()),
            1 => assert_eq!(get(&store, &key).as_ref(), model.get(&key)),
            _ => {
                let value = vec![random.random::<u8>(); random.random_range(0..150)];
                match store.put(&key, &value) {
                    Ok(()) => drop(model.insert(key, value)),
                    Err(error) => refusals += u32::from(error == Error::Full),
                }
            }
        }
        assert!(store.usage().bytes <= 200_000);
    }
    assert!(refusals > 100);
    assert_eq!(store.usage().keys, model.len());
    assert!(model.keys().all(|key| store.delete(key)));
    assert_eq!(store.usage().bytes, 0);
}

#[test]
fn a_full_store_keeps_the_old_value_and_takes_more_after_a_delete() {
    let store = Store::new(10_000);
    let held = (0_u32..).take_while(|n| store.put(&n.to_le_bytes(), b"old").is_ok()).count();
    assert_eq!(held, 10_000 / 291);
    assert_eq!(store.put(&[0; 4], &[1; 500]), Err(Error::Full));
    assert_eq!(store.incr(b"new", 1), Err(Error::Full));
    assert_eq!(get(&store, &[0; 4]).unwrap(), b"old");
    store.put(&[0; 4], b"as cheap").unwrap();
    assert!(store.delete(&[0; 4]));
    store.put(b"new", b"").unwrap();
}

#[test]
fn a_counter_is_decimal_text() {
    let store = Store::new(1 << 20);
    assert_eq!(store.incr(b"n", i64::MIN), Ok(i64::MIN));
    assert_eq!(store.incr(b"n", -1), Err(Error::Overflow));
    assert_eq!(get(&store, b"n").unwrap(), b"-9223372036854775808");
    for value in [&b"nine"[..], b"", b"1.5", b"\xff"] {
        store.put(b"n", value).unwrap();
        assert_eq!(store.incr(b"n", 1), Err(Error::NotACounter));
    }
    assert_eq!(store.incr(&[0; Store::MAX_KEY_BYTES], 1), Ok(1));
    assert_eq!(store.incr(&[0; Store::MAX_KEY_BYTES + 1], 1), Err(Error::KeyTooLong));
}

#[test]
fn threads_lose_no_increment_and_see_no_torn_value() {
    let store = Store::new(64 << 20);
    std::thread::scope(|scope| {
        for thread in 0..4_u8 {
            let store = &store;
            scope.spawn(move || {
                for step in 0..20_000_u32 {
                    store.incr(b"counter", 1).unwrap();
                    store.put(&[&[thread][..], &step.to_le_bytes()].concat(), b"grows").unwrap();
                    store.put(b"shared", &vec![thread; 60 + step as usize % 2 * 60]).unwrap();
                    let value = get(store, b"shared").unwrap();
                    assert!(value.iter().all(|&byte| byte == value[0]));
                }
            });
        }
    });
    assert_eq!(get(&store, b"counter").unwrap(), b"80000");
    assert_eq!(store.usage().keys, 80_002);
}
