use rcgen::{CertificateParams, KeyPair, SignatureAlgorithm};

use super::*;

const TTL: Duration = Duration::from_secs(60);

fn at(seconds: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(seconds)
}

fn login() -> Login {
    let password = PasswordStamp(0xfeed);
    Login { user: "ann".into(), password, auth_revision: 7, secret: "".into(), token_index: 0 }
}

fn load(method: &str, private: Option<&str>, public: Option<&str>) -> Result<Jwt, String> {
    let keys = Keys::load(method, private.map(str::as_bytes), public.map(str::as_bytes))?;
    Ok(Jwt::new(keys, TTL))
}

fn with_secret(method: &str, secret: &str) -> Jwt {
    load(method, Some(secret), None).unwrap()
}

fn generate(algorithm: &'static SignatureAlgorithm) -> KeyPair {
    KeyPair::generate_for(algorithm).unwrap()
}

#[test]
fn every_key_pair_method_verifies_by_public_key_or_certificate() {
    for (methods, pair) in [
        ("RS256 RS384 RS512 PS256 PS384 PS512", generate(&rcgen::PKCS_RSA_SHA256)),
        ("ES256", generate(&rcgen::PKCS_ECDSA_P256_SHA256)),
        ("ES384", generate(&rcgen::PKCS_ECDSA_P384_SHA384)),
        ("ES512", generate(&rcgen::PKCS_ECDSA_P521_SHA512)),
        ("EdDSA", generate(&rcgen::PKCS_ED25519)),
    ] {
        let certificate = CertificateParams::default().self_signed(&pair).unwrap().pem();
        for method in methods.split(' ') {
            let signer = load(method, Some(&pair.serialize_pem()), None).unwrap();
            let token = signer.issue(&login(), at(0)).unwrap();
            assert_eq!(signer.identity(&token, at(1)).unwrap().name(), "ann", "{method}");
            for public in [&pair.public_key_pem(), &certificate] {
                let verifier = load(method, None, Some(public)).unwrap();
                assert_eq!(verifier.identity(&token, at(1)).unwrap().name(), "ann", "{method}");
                assert_eq!(verifier.issue(&login(), at(0)), None, "{method}");
            }
        }
    }
}

#[test]
fn a_token_carries_the_login_and_expires_even_when_cached() {
    for method in ["HS256", "HS384", "HS512"] {
        let jwt = with_secret(method, "secret");
        let token = jwt.issue(&login(), at(100)).unwrap();
        let password = Some(PasswordStamp(0xfeed));
        let ann = Identity { user: Some("ann".into()), auth_revision: 7, password };
        assert_eq!(jwt.identity(&token, at(159)), Some(ann));
        assert_eq!(jwt.identity(&token, at(160)), None);
    }
}

#[test]
fn only_an_intact_token_of_this_key_and_method_is_accepted() {
    let jwt = with_secret("HS256", "secret");
    let token = jwt.issue(&login(), at(0)).unwrap();
    let [header, claims, signature] = token.split('.').collect::<Vec<_>>()[..] else { panic!() };
    let other_claims = BASE64.encode(r#"{"username":"root","revision":7}"#);
    let unsigned = BASE64.encode(r#"{"alg":"none"}"#);
    for token in [
        with_secret("HS256", "another").issue(&login(), at(0)).unwrap(),
        with_secret("HS384", "secret").issue(&login(), at(0)).unwrap(),
        format!("{header}.{other_claims}.{signature}"),
        format!("{unsigned}.{claims}."),
        format!("{header}.{claims}"),
        "..".into(),
        String::new(),
    ] {
        assert_eq!(jwt.identity(&token, at(1)), None, "{token}");
    }
}

#[test]
fn tokens_made_elsewhere_need_a_user_and_a_revision() {
    let jwt = with_secret("HS256", "secret");
    for (claims, is_valid) in [
        (json!({"username": "ann", "revision": 7}), true),
        (json!({"username": "ann", "revision": 7.0, "nbf": 50, "iss": "vault"}), true),
        (json!({"username": "ann", "revision": 7, "nbf": 51}), false),
        (json!({"username": "ann", "revision": 7, "exp": "never"}), false),
        (json!({"username": "ann"}), false),
        (json!({"revision": 7}), false),
    ] {
        let token = jwt.sign(&claims).unwrap();
        assert_eq!(jwt.identity(&token, at(50)).is_some(), is_valid, "{claims}");
    }
}

#[test]
fn the_cache_is_bounded() {
    let jwt = with_secret("HS256", "secret");
    let padding = "x".repeat(CACHE_BYTES / 8);
    for revision in 0..8 {
        let token = jwt.sign(&json!({"username": "ann", "revision": revision, "pad": padding}));
        assert!(jwt.identity(&token.unwrap(), at(0)).is_some());
    }
    assert!(jwt.verified.read().by_token.keys().map(|it| it.len()).sum::<usize>() <= CACHE_BYTES);
}

#[test]
fn unsuitable_keys_are_refused_at_start() {
    let [one, other] = [(); 2].map(|()| generate(&rcgen::PKCS_ECDSA_P256_SHA256));
    let private = one.serialize_pem();
    for (method, private, public, cause) in [
        ("ES256", Some(&*private), Some(&*other.public_key_pem()), "do not match"),
        ("ES384", Some(&private), None, "priv-key to be a PEM file with a key of type P-384"),
        (
            "RS256",
            None,
            Some(&one.public_key_pem()),
            "pub-key to be a PEM file with a key of type RSA",
        ),
        ("EdDSA", Some("not a key"), None, "priv-key to be a PEM file"),
        ("HS256", Some(""), None, "a file with a secret"),
    ] {
        let error = load(method, private, public).err().expect(method);
        assert!(error.contains(cause), "{error}");
    }
}
