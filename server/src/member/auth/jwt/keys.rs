//! The sign methods of JWTs, and their key files.

use aws_lc_rs::error::Unspecified;
use aws_lc_rs::hmac;
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{
    self as lc, EcdsaKeyPair, EcdsaSigningAlgorithm, Ed25519KeyPair, KeyPair, ParsedPublicKey,
    RsaEncoding, RsaKeyPair, VerificationAlgorithm,
};
use rustls::pki_types::{PrivateKeyDer, pem::PemObject};
use x509_parser::pem::Pem;

#[derive(Clone, Copy)]
enum Method {
    Hmac(hmac::Algorithm),
    Asymmetric(Family, &'static dyn VerificationAlgorithm),
}

#[derive(Clone, Copy)]
enum Family {
    Rsa(&'static dyn RsaEncoding),
    Ecdsa(&'static EcdsaSigningAlgorithm),
    Ed25519,
}

/// Each method's name, the key that it takes, and how it works.
fn methods() -> [(&'static str, &'static str, Method); 13] {
    let hmac = |name, algorithm| (name, "any", Method::Hmac(algorithm));
    let rsa = |name, signing: &'static dyn RsaEncoding, verifying: &'static lc::RsaParameters| {
        (name, "RSA (2048 to 8192 bits)", Method::Asymmetric(Family::Rsa(signing), verifying))
    };
    let ecdsa = |name, curve, signing, verifying: &'static lc::EcdsaVerificationAlgorithm| {
        (name, curve, Method::Asymmetric(Family::Ecdsa(signing), verifying))
    };
    [
        hmac("HS256", hmac::HMAC_SHA256),
        hmac("HS384", hmac::HMAC_SHA384),
        hmac("HS512", hmac::HMAC_SHA512),
        rsa("RS256", &lc::RSA_PKCS1_SHA256, &lc::RSA_PKCS1_2048_8192_SHA256),
        rsa("RS384", &lc::RSA_PKCS1_SHA384, &lc::RSA_PKCS1_2048_8192_SHA384),
        rsa("RS512", &lc::RSA_PKCS1_SHA512, &lc::RSA_PKCS1_2048_8192_SHA512),
        rsa("PS256", &lc::RSA_PSS_SHA256, &lc::RSA_PSS_2048_8192_SHA256),
        rsa("PS384", &lc::RSA_PSS_SHA384, &lc::RSA_PSS_2048_8192_SHA384),
        rsa("PS512", &lc::RSA_PSS_SHA512, &lc::RSA_PSS_2048_8192_SHA512),
        ecdsa("ES256", "P-256", &lc::ECDSA_P256_SHA256_FIXED_SIGNING, &lc::ECDSA_P256_SHA256_FIXED),
        ecdsa("ES384", "P-384", &lc::ECDSA_P384_SHA384_FIXED_SIGNING, &lc::ECDSA_P384_SHA384_FIXED),
        ecdsa("ES512", "P-521", &lc::ECDSA_P521_SHA512_FIXED_SIGNING, &lc::ECDSA_P521_SHA512_FIXED),
        ("EdDSA", "Ed25519", Method::Asymmetric(Family::Ed25519, &lc::ED25519)),
    ]
}

pub(in crate::member::auth) struct Keys {
    pub(super) method: &'static str,
    material: Material,
}

enum Material {
    Secret(Box<hmac::Key>),
    Pair { private: Option<PrivateKey>, public: ParsedPublicKey },
}

enum PrivateKey {
    Rsa(RsaKeyPair, &'static dyn RsaEncoding),
    Ecdsa(EcdsaKeyPair),
    Ed25519(Ed25519KeyPair),
}

impl Keys {
    /// Takes the contents of the key files. With a public key alone it can only verify.
    pub(in crate::member::auth) fn load(
        method: &str,
        private: Option<&[u8]>,
        public: Option<&[u8]>,
    ) -> Result<Self, String> {
        let Some((method, kind, how)) = methods().into_iter().find(|known| known.0 == method)
        else {
            let names = methods().map(|known| known.0).join(", ");
            return Err(format!("sign-method must be one of {names}, not {method:?}"));
        };
        let (family, verifying) = match how {
            Method::Asymmetric(family, verifying) => (family, verifying),
            Method::Hmac(algorithm) => {
                let secret = private.filter(|secret| !secret.is_empty());
                let secret =
                    secret.ok_or(format!("{method} needs priv-key, a file with a secret"))?;
                let material = Material::Secret(Box::new(hmac::Key::new(algorithm, secret)));
                return Ok(Self { method, material });
            }
        };
        let unusable =
            |option| format!("{method} needs {option} to be a PEM file with a key of type {kind}");
        let private = private
            .map(|pem| PrivateKey::parse(family, pem).ok_or_else(|| unusable("priv-key")))
            .transpose()?;
        let public = match (public, &private) {
            (Some(pem), _) => public_key_der(pem),
            (None, Some(private)) => Some(private.public_key().to_vec()),
            (None, None) => return Err(format!("{method} needs priv-key, pub-key or both")),
        };
        let public = public.and_then(|der| ParsedPublicKey::new(verifying, der).ok());
        let public = public.ok_or_else(|| unusable("pub-key"))?;
        let keys = Self { method, material: Material::Pair { private, public } };
        match keys.sign(b"probe") {
            Ok(signature) if !keys.verify(b"probe", &signature) => {
                Err("pub-key and priv-key do not match; give the two halves of one key".into())
            }
            _ => Ok(keys),
        }
    }

    /// Fails without a private key.
    pub(super) fn sign(&self, message: &[u8]) -> Result<Vec<u8>, Unspecified> {
        match &self.material {
            Material::Secret(secret) => Ok(hmac::sign(secret, message).as_ref().into()),
            Material::Pair { private, .. } => private.as_ref().ok_or(Unspecified)?.sign(message),
        }
    }

    pub(super) fn verify(&self, message: &[u8], signature: &[u8]) -> bool {
        match &self.material {
            Material::Secret(secret) => hmac::verify(secret, message, signature).is_ok(),
            Material::Pair { public, .. } => public.verify_sig(message, signature).is_ok(),
        }
    }
}

impl PrivateKey {
    fn parse(family: Family, pem: &[u8]) -> Option<Self> {
        let der = PrivateKeyDer::from_pem_slice(pem).ok()?;
        let der = der.secret_der();
        match family {
            Family::Rsa(encoding) => RsaKeyPair::from_pkcs8(der)
                .or_else(|_| RsaKeyPair::from_der(der))
                .map(|pair| Self::Rsa(pair, encoding)),
            Family::Ecdsa(curve) => EcdsaKeyPair::from_private_key_der(curve, der).map(Self::Ecdsa),
            Family::Ed25519 => Ed25519KeyPair::from_pkcs8_maybe_unchecked(der).map(Self::Ed25519),
        }
        .ok()
    }

    fn public_key(&self) -> &[u8] {
        match self {
            Self::Rsa(pair, _) => pair.public_key().as_ref(),
            Self::Ecdsa(pair) => pair.public_key().as_ref(),
            Self::Ed25519(pair) => pair.public_key().as_ref(),
        }
    }

    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, Unspecified> {
        match self {
            Self::Rsa(pair, encoding) => {
                let mut signature = vec![0; pair.public_modulus_len()];
                pair.sign(*encoding, &SystemRandom::new(), message, &mut signature)?;
                Ok(signature)
            }
            Self::Ecdsa(pair) => Ok(pair.sign(&SystemRandom::new(), message)?.as_ref().into()),
            Self::Ed25519(pair) => Ok(pair.try_sign(message)?.as_ref().into()),
        }
    }
}

/// The first block of the file: a public key, or a certificate that holds one.
fn public_key_der(pem: &[u8]) -> Option<Vec<u8>> {
    let block = Pem::iter_from_buffer(pem).next()?.ok()?;
    let in_certificate = block.parse_x509().ok().map(|it| it.public_key().raw.to_vec());
    Some(in_certificate.unwrap_or(block.contents))
}
