//! Prints two keys through the other `get-many` that goes by the name `0.2.0-draft2`.

wit_bindgen::generate!({
    inline: "
        package test:batch2;
        world batch2 { import wasi:keyvalue/batch@0.2.0-draft2; }
        package wasi:keyvalue@0.2.0-draft2 {
            interface store {
                variant error { no-such-store, access-denied, other(string) }
                resource bucket;
                open: func(identifier: string) -> result<bucket, error>;
            }
            interface batch {
                use store.{bucket, error};
                get-many: func(bucket: borrow<bucket>, keys: list<string>)
                    -> result<list<tuple<string, option<list<u8>>>>, error>;
            }
        }",
    generate_all,
});

fn main() {
    let bucket = wasi::keyvalue::store::open("").unwrap();
    print!("{:?}", wasi::keyvalue::batch::get_many(&bucket, &["a".into(), "b".into()]).unwrap());
}
