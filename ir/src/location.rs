//! Where an op came from.

use std::fmt;
use std::sync::Arc;

use indexmap::IndexSet;

/// Where an op came from. It survives rewriting and fusion, down to errors and profiles.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Location {
    /// Nowhere in particular.
    #[default]
    Unknown,
    /// A place in IR text.
    File {
        /// The file's name.
        path: Arc<str>,
        /// The line, from 1.
        line: u32,
        /// The column, from 1.
        column: u32,
    },
    /// A node of a model.
    Node(Arc<str>),
    /// Two or more places, none of them fused or unknown. Made by [`Location::fuse`].
    Fused(Arc<[Location]>),
}

impl Location {
    /// The node of that name.
    pub fn node(name: &str) -> Self {
        Self::Node(name.into())
    }

    /// All of the places, each once, in order.
    pub fn fuse<'a>(locations: impl IntoIterator<Item = &'a Location>) -> Self {
        let places: IndexSet<&Location> = locations.into_iter().flat_map(Location::places).collect();
        match places.len() {
            0 => Self::Unknown,
            1 => places[0].clone(),
            _ => Self::Fused(places.into_iter().cloned().collect()),
        }
    }

    /// The single places that make up this location.
    pub fn places(&self) -> &[Location] {
        match self {
            Self::Unknown => &[],
            Self::Fused(places) => places,
            place => std::slice::from_ref(place),
        }
    }

    /// The names of the model's nodes among those places.
    pub fn nodes(&self) -> impl Iterator<Item = &str> {
        self.places()
            .iter()
            .filter_map(|place| if let Self::Node(name) = place { Some(&**name) } else { None })
    }
}

/// For messages: `model.mlir:3:5`, or `node 'conv1'`.
impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unknown => f.write_str("an unknown place"),
            Self::File { path, line, column } => write!(f, "{path}:{line}:{column}"),
            Self::Node(name) => write!(f, "node '{name}'"),
            Self::Fused(places) => {
                f.write_str(&places.iter().map(Self::to_string).collect::<Vec<_>>().join(", "))
            }
        }
    }
}
