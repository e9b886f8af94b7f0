//! Random events, in every spelling that JSON allows.

use fastrand::Rng;

pub struct Speller(Rng);

impl Speller {
    pub fn new(seed: u64) -> Self {
        Self(Rng::with_seed(seed))
    }

    pub fn event(&mut self) -> String {
        let members = vec![
            ("Records", Some(self.array(6, Self::record))),
            ("ContinuationSequenceNumber", self.maybe(Self::digits)),
            ("MillisBehindLatest", self.maybe(|it| it.0.u32(..).to_string())),
            ("ChildShards", self.maybe(|it| it.array(3, Self::child))),
        ];
        self.object(members)
    }

    fn record(&mut self) -> String {
        let data: Vec<_> = (0..self.0.usize(..200)).map(|_| self.0.u8(..)).collect();
        let members = vec![
            ("SequenceNumber", Some(self.digits())),
            ("Data", Some(self.string(&base64_simd::STANDARD.encode_to_string(data)))),
            ("PartitionKey", self.maybe(Self::text)),
            ("ApproximateArrivalTimestamp", self.maybe(Self::time)),
            ("EncryptionType", self.maybe(|it| it.string("KMS"))),
        ];
        self.object(members)
    }

    fn child(&mut self) -> String {
        let id = |it: &mut Self| {
            let id = format!("shardId-{:012}", it.0.u16(..));
            it.string(&id)
        };
        let keys =
            [self.0.u128(..), self.0.u128(..)].map(|key| Some(self.string(&key.to_string())));
        let range = ["StartingHashKey", "EndingHashKey"].into_iter().zip(keys).collect();
        let members = vec![
            ("ShardId", Some(id(self))),
            ("ParentShards", Some(self.array(3, id))),
            ("HashKeyRange", Some(self.object(range))),
        ];
        self.object(members)
    }

    fn maybe(&mut self, value: impl FnOnce(&mut Self) -> String) -> Option<String> {
        match self.0.u8(..8) {
            0 => None,
            1 => Some("null".into()),
            _ => Some(value(self)),
        }
    }

    fn digits(&mut self) -> String {
        let digits: String = (0..self.0.usize(1..=129)).map(|_| self.0.digit(10)).collect();
        self.string(&digits)
    }

    fn time(&mut self) -> String {
        let seconds = self.0.u64(1_000_000_000_000..4_000_000_000_000) as f64 / 1000.0;
        match self.0.u8(..4) {
            0 => format!("{seconds:e}"),
            1 => format!("{seconds:E}").replace('E', "E+"),
            2 => format!("{seconds:.0}"),
            _ => format!("{seconds:.3}"),
        }
    }

    fn text(&mut self) -> String {
        let awkward =
            ['"', '\\', '/', '\n', '\r', '\t', '\u{8}', '\u{c}', '\0', '}', ']', ',', 'é', '🙂'];
        let character = |random: &mut Rng| match random.bool() {
            true => awkward[random.usize(..awkward.len())],
            false => random.char(..),
        };
        let text: String = (0..self.0.usize(..12)).map(|_| character(&mut self.0)).collect();
        self.string(&text)
    }

    /// Escapes what it must, and in some strings much that it need not.
    fn string(&mut self, text: &str) -> String {
        let (mut json, eager) = (String::from('"'), self.0.u8(..3) == 0);
        for character in text.chars() {
            match self.0.u8(..4) {
                0 if eager => {
                    for unit in character.encode_utf16(&mut [0; 2]) {
                        json += &if self.0.bool() {
                            format!("\\u{unit:04x}")
                        } else {
                            format!("\\u{unit:04X}")
                        };
                    }
                }
                _ if eager && character == '/' => json += "\\/",
                _ => {
                    let quoted = serde_json::to_string(&character).unwrap();
                    json += &quoted[1..quoted.len() - 1];
                }
            }
        }
        json + "\""
    }

    fn unknown_value(&mut self, depth: usize) -> String {
        match self.0.u8(..if depth < 3 { 7 } else { 5 }) {
            0 => self.text(),
            1 => self.time(),
            2 => "-0.5e-3".into(),
            3 => self.0.bool().to_string(),
            4 => "null".into(),
            5 => self.array(3, |it| it.unknown_value(depth + 1)),
            // A member that we know, in a place where it means nothing.
            _ => {
                let value = self.unknown_value(depth + 1);
                format!(r#"{{"Data":{}}}"#, self.padded(value))
            }
        }
    }

    fn padded(&mut self, json: String) -> String {
        let mut space = || ["", "", "", " ", "\n\t", "\r\n  "][self.0.usize(..6)];
        format!("{}{json}{}", space(), space())
    }

    fn array(&mut self, most: usize, element: impl Fn(&mut Self) -> String) -> String {
        let elements: Vec<_> = (0..self.0.usize(..most)).map(|_| element(self)).collect();
        let elements: Vec<_> = elements.into_iter().map(|json| self.padded(json)).collect();
        format!("[{}]", self.padded(elements.join(",")))
    }

    fn object(&mut self, mut members: Vec<(&str, Option<String>)>) -> String {
        members.push(("Unknown", self.0.bool().then(|| self.unknown_value(0))));
        self.0.shuffle(&mut members);
        let mut spelled = Vec::new();
        for (name, value) in members.into_iter().filter_map(|(name, value)| Some((name, value?))) {
            let name = self.string(name);
            spelled.push(format!("{}:{}", self.padded(name), self.padded(value)));
        }
        format!("{{{}}}", spelled.join(","))
    }
}
