//! What `spec.exact.encryptionKey` does to the values and names in a shared store.
//!
//! ```text
//! sealed   "cachecar-sealed/1\n" NONCE AES-256-GCM(value)
//! ```

use cachecar_core::Key;
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::hmac;
use ring::rand::{self, SystemRandom};

const SEALED: &[u8] = b"cachecar-sealed/1\n";

/// With no secret, it changes nothing.
pub struct Seal(Option<hmac::Key>);

impl Seal {
    pub fn new(secret: Option<&str>) -> Self {
        Self(secret.map(|text| hmac::Key::new(hmac::HMAC_SHA256, text.as_bytes())))
    }

    pub fn has_secret(&self) -> bool {
        self.0.is_some()
    }

    /// A plain key would let a reader of the store confirm a guess at a prompt.
    pub fn disguise(&self, key: &Key) -> Key {
        self.derive(b"name", &key.0).map_or(*key, Key)
    }

    pub fn close(&self, name: &str, mut value: Vec<u8>) -> Vec<u8> {
        let Some(cipher) = self.cipher(name) else {
            return value;
        };
        let nonce = rand::generate(&SystemRandom::new()).expect("the system has randomness");
        let nonce: [u8; NONCE_LEN] = nonce.expose();
        let unique = Nonce::assume_unique_for_key(nonce);
        cipher
            .seal_in_place_append_tag(unique, Aad::from(SEALED), &mut value)
            .expect("an entry is far below the cipher's limit");
        [SEALED, &nonce, &value].concat()
    }

    /// `None` for a value that is damaged, or was not closed under `name` with this secret.
    pub fn open(&self, name: &str, mut value: Vec<u8>) -> Option<Vec<u8>> {
        if let Some(cipher) = self.cipher(name) {
            let nonce = Nonce::assume_unique_for_key(*value.strip_prefix(SEALED)?.first_chunk()?);
            let text = SEALED.len() + NONCE_LEN..;
            let opened = cipher.open_within(nonce, Aad::from(SEALED), &mut value, text);
            let length = opened.ok()?.len();
            value.truncate(length);
        }
        Some(value)
    }

    /// Bytes that only a holder of the secret can work out.
    pub fn derive(&self, purpose: &[u8; 4], input: &[u8]) -> Option<[u8; 32]> {
        let mut context = hmac::Context::with_key(self.0.as_ref()?);
        context.update(purpose);
        context.update(input);
        let digest = context.sign().as_ref().try_into();
        Some(digest.expect("SHA-256 has 256 bits"))
    }

    /// Each name has a key of its own. That binds a value to its name, and no key sees enough
    /// random nonces for two to collide.
    fn cipher(&self, name: &str) -> Option<LessSafeKey> {
        let key = UnboundKey::new(&AES_256_GCM, &self.derive(b"seal", name.as_bytes())?);
        Some(LessSafeKey::new(key.expect("the key has 256 bits")))
    }
}
