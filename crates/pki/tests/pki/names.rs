use std::collections::HashSet;

use sprat_pki::{DistinguishedName, Name, NameError};

use crate::parse_dn;

/// A name with one CN, of any string type.
fn make_common_name(tag: u8, value: &[u8]) -> DistinguishedName {
    let len = u8::try_from(value.len()).unwrap();
    let der = [&[0x30, len + 11, 0x31, len + 9, 0x30, len + 7, 6, 3, 0x55, 4, 3, tag, len], value].concat();
    DistinguishedName::from_der(&der).unwrap()
}

#[test]
fn text_is_encoded_in_the_order_written() {
    let expected = "301c310b3009060355040613024348310d300b060355040313046d6f6f6e";
    assert_eq!(hex::encode(parse_dn("C=CH, CN=moon").as_der()), expected);
    assert_ne!(parse_dn("C=CH, CN=moon"), parse_dn("CN=moon, C=CH"));
    assert_ne!(parse_dn("C=CH, CN=moon"), parse_dn("CN=moon"));
    assert_ne!(parse_dn("O=moon"), parse_dn("CN=moon"));
}

#[test]
fn notations_of_other_tools_parse_to_equal_names() {
    let notations = [
        r#"C=CH, O=Example\, Inc., CN=Zürich gw, E=a+b@example.org"#,
        r#"subject=C = CH, O = "Example, Inc.", CN = Z\C3\BCrich gw, emailAddress = a+b@example.org"#,
        "/C=CH/O=Example, Inc./CN=Zürich gw/emailAddress=a+b@example.org",
        " c=ch,o=EXAMPLE\\2C   INC. ,2.5.4.3=ZÜRICH GW/email=A+B@example.org\r\n",
    ];
    assert_eq!(notations.map(parse_dn).into_iter().collect::<HashSet<_>>().len(), 1);
    assert_eq!(parse_dn(notations[1]).to_string(), notations[0]);
}

#[test]
fn string_types_do_not_matter() {
    let bmp: Vec<u8> = "Zürich".encode_utf16().flat_map(u16::to_be_bytes).collect();
    for (tag, value) in [(12, "Zürich".as_bytes()), (20, b"Z\xfcrich"), (30, &bmp)] {
        assert_eq!(make_common_name(tag, value), parse_dn("CN=zürich"), "{tag}");
    }
    assert_ne!(make_common_name(4, b"moon"), parse_dn("CN=moon"));
    assert_eq!(make_common_name(4, b"moon"), parse_dn("CN=#04046D6F6F6E"));
}

#[test]
fn multi_valued_rdn_is_unordered() {
    assert_eq!(parse_dn("CN=a + OU=b"), parse_dn("OU=b+CN=a"));
    assert_ne!(parse_dn("CN=a + OU=b"), parse_dn("CN=a, OU=b"));
}

#[test]
fn value_cannot_inject_attributes() {
    for value in ["a, O=b", "a/O=b", "a + O=b", "a\0.example"] {
        let name = make_common_name(12, value.as_bytes());
        assert_eq!(parse_dn(&name.to_string()), name);
        assert!(name != parse_dn("CN=a, O=b") && name != parse_dn("CN=a"));
    }
}

#[test]
fn invalid_names_are_rejected() {
    let error = |text: &str| text.parse::<DistinguishedName>().unwrap_err();
    for text in ["", "moon", "CN=", "CN=a,", "O=Example, Inc., CN=a", "C=CH CN=a", "CN=\"a", "CN=a\\", "CN=\\ff"] {
        assert_eq!(error(text), NameError::Malformed, "{text}");
    }
    assert_eq!(error("C=CH, XN=a"), NameError::UnknownAttribute("XN".into()));
    assert_eq!(error("C=CH, CN=*"), NameError::Wildcard);
    assert_eq!(error(&format!("CN={}", "a".repeat(3000))), NameError::TooLong);
    assert_eq!(error(&"+".repeat(10_000_000)), NameError::TooLong);
}

#[test]
fn untrusted_text_is_escaped_and_truncated() {
    let names = [
        Name::Distinguished(make_common_name(12, "\x1b[2J\n\u{202e}".repeat(14).as_bytes())),
        Name::Dns("\x1b\n".repeat(999)),
    ];
    for displayed in names.map(|name| name.to_string()) {
        assert!(displayed.len() < 270 && displayed.bytes().all(|byte| byte.is_ascii_graphic()), "{displayed}");
    }
}
