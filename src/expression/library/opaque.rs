//! Values that an expression can only compare and pass to functions.

use cel::common::{
    types::{CelList, CelString},
    value::Val,
};

/// Makes a type that is `Clone` and `PartialEq` a value of CEL, with this name for its type.
macro_rules! opaque {
    ($type:ty, $name:literal) => {
        impl cel::common::value::StaticVal for $type {}

        impl cel::common::value::Val for $type {
            fn get_type(&self) -> &cel::common::types::Type {
                Self::cel_type()
            }

            fn cel_type() -> &'static cel::common::types::Type {
                use cel::common::types::{Kind, Type};
                static TYPE: Type = Type::simple_type(Kind::Opaque, $name);
                &TYPE
            }

            fn equals(&self, other: &dyn cel::common::value::Val) -> bool {
                other.downcast_ref::<Self>() == Some(self)
            }

            fn clone_as_boxed<'v>(&self) -> Box<dyn cel::common::value::Val + 'v> {
                Box::new(self.clone())
            }

            fn as_any(&self) -> Option<&dyn std::any::Any> {
                Some(self)
            }
        }
    };
}

pub(crate) use opaque;

pub(super) fn strings(items: impl IntoIterator<Item = impl Into<String>>) -> CelList<'static> {
    let boxed = |item: String| -> Box<dyn Val> { Box::new(CelString::from(item)) };
    items.into_iter().map(|item| boxed(item.into())).collect::<Vec<_>>().into()
}
