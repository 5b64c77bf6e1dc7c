//! Damages a protobuf message field by field, with no schema, and keeps the lengths around the change right.

use fastrand::Rng;
use prost::encoding::{WireType, decode_key, decode_varint, encode_key, encode_varint};

use super::{EDGES, bytes, pick};

#[derive(Clone, Copy)]
struct Field<'m> {
    tag: u32,
    wire_type: WireType,
    /// Without its key or its length.
    value: &'m [u8],
}

/// The fields of what looks like a message.
fn fields(mut message: &[u8]) -> Option<Vec<Field<'_>>> {
    let mut fields = Vec::new();
    while !message.is_empty() {
        let (tag, wire_type) = decode_key(&mut message).ok()?;
        let len = match wire_type {
            WireType::Varint => message.iter().position(|&byte| byte < 0x80)? + 1,
            WireType::LengthDelimited => decode_varint(&mut message).ok()? as usize,
            WireType::ThirtyTwoBit => 4,
            _ => return None,
        };
        fields.push(Field { tag, wire_type, value: message.split_off(..len)? });
    }
    Some(fields).filter(|fields| !fields.is_empty())
}

fn encode(fields: &[Field<'_>]) -> Vec<u8> {
    let mut message = Vec::new();
    for Field { tag, wire_type, value } in fields {
        encode_key(*tag, *wire_type, &mut message);
        if *wire_type == WireType::LengthDelimited {
            encode_varint(value.len() as u64, &mut message);
        }
        message.extend(*value);
    }
    message
}

pub(crate) fn protobuf(rng: &mut Rng, input: &[u8], donor: &[u8]) -> Vec<u8> {
    let Some(mut own) = fields(input) else {
        return if rng.bool() { donor.to_vec() } else { bytes(rng, input, donor) };
    };
    // A long field has more in it to change.
    let candidates = [rng.usize(..own.len()), rng.usize(..own.len())];
    let at = candidates[usize::from(own[candidates[0]].value.len() < own[candidates[1]].value.len())];
    let field = own[at];
    // A piece of the donor comes from the same path of tags, and so has the same meaning.
    let foreign = fields(donor).unwrap_or_default();
    let peer = rng.choice(Vec::from_iter(foreign.iter().filter(|other| other.tag == field.tag)));
    let mut value = Vec::new();
    match rng.u8(..20) {
        0 => drop(own.remove(at)),
        1 => own.insert(at, field),
        2 => own.extend(rng.choice(&foreign)),
        _ => {
            match field.wire_type {
                WireType::Varint if rng.bool() => encode_varint(rng.u64(..26), &mut value),
                WireType::Varint => encode_varint(pick(rng, &EDGES) as u64, &mut value),
                WireType::ThirtyTwoBit => {
                    value.extend(
                        pick(rng, &[0.0, -1.0, 0.5, 1e-30, 1e30, f32::INFINITY, f32::NAN]).to_le_bytes(),
                    );
                }
                _ => value = protobuf(rng, field.value, peer.map_or(field.value, |peer| peer.value)),
            }
            own[at].value = &value;
        }
    }
    encode(&own)
}
