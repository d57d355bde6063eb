use std::ops::{Index, IndexMut};

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Side {
    Left,
    Right,
}

impl Side {
    pub const BOTH: [Side; 2] = [Side::Left, Side::Right];

    pub fn other(self) -> Side {
        match self {
            Side::Left => Side::Right,
            Side::Right => Side::Left,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Side::Left => "left",
            Side::Right => "right",
        }
    }

    /// The direction in which this side's changes travel.
    pub fn outward(self) -> &'static str {
        match self {
            Side::Left => "to_right",
            Side::Right => "to_left",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sides<T> {
    pub left: T,
    pub right: T,
}

impl<T> Sides<T> {
    pub fn from_fn(mut make: impl FnMut(Side) -> T) -> Self {
        Self { left: make(Side::Left), right: make(Side::Right) }
    }

    /// Puts `own` on `side`, and `other` opposite.
    pub fn from(side: Side, own: T, other: T) -> Self {
        match side {
            Side::Left => Self { left: own, right: other },
            Side::Right => Self { left: other, right: own },
        }
    }
}

impl<T> Index<Side> for Sides<T> {
    type Output = T;

    fn index(&self, side: Side) -> &T {
        match side {
            Side::Left => &self.left,
            Side::Right => &self.right,
        }
    }
}

impl<T> IndexMut<Side> for Sides<T> {
    fn index_mut(&mut self, side: Side) -> &mut T {
        match side {
            Side::Left => &mut self.left,
            Side::Right => &mut self.right,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Both,
    ToRight,
    ToLeft,
    Neither,
}

impl Direction {
    pub fn leaves(self, source: Side) -> bool {
        matches!((self, source), (Self::Both, _) | (Self::ToRight, Side::Left) | (Self::ToLeft, Side::Right))
    }

    /// The directions that `keep` leaves of this one, given each one's source.
    pub fn filter(self, keep: impl Fn(Side) -> bool) -> Self {
        match Side::BOTH.map(|source| self.leaves(source) && keep(source)) {
            [true, true] => Self::Both,
            [true, false] => Self::ToRight,
            [false, true] => Self::ToLeft,
            [false, false] => Self::Neither,
        }
    }
}
