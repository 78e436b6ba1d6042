//! Protobuf over gRPC, with buffers of a report's size. tonic's own are 8 KiB each way, for each of 5,000 streams.

use std::marker::PhantomData;

use prost::Message;
use tonic::codec::{BufferSettings, Codec};
use tonic_prost::{ProstDecoder, ProstEncoder};

/// A larger message makes its buffer grow.
const BUFFER_BYTES: usize = 256;
/// As tonic has it.
const YIELD_AFTER_BYTES: usize = 32 * 1024;

pub struct Lean<Out, In>(PhantomData<(Out, In)>);

impl<Out, In> Default for Lean<Out, In> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<Out: Message + 'static, In: Message + Default + 'static> Codec for Lean<Out, In> {
    type Encode = Out;
    type Decode = In;
    type Encoder = ProstEncoder<Out>;
    type Decoder = ProstDecoder<In>;

    fn encoder(&mut self) -> Self::Encoder {
        ProstEncoder::new(BufferSettings::new(BUFFER_BYTES, YIELD_AFTER_BYTES))
    }

    fn decoder(&mut self) -> Self::Decoder {
        ProstDecoder::new(BufferSettings::new(BUFFER_BYTES, YIELD_AFTER_BYTES))
    }
}
